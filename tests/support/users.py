"""Command prefixes that run a program as on another kind of machine, or as another kind of user.

Each makes namespaces of its own and changes only those. No account is added to the machine.
"""

# In a user namespace that may make no more, and with no capability: as in Docker, or on Ubuntu 24.04.
_FORBID = 'echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
WITHOUT_NAMESPACES = ["unshare", "--user", "--map-root-user", "sh", "-c", _FORBID, "sh"]
