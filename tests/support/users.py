"""Command prefixes that run a program as on another kind of machine, or as another kind of user.

Each makes namespaces of its own and changes only those. No account is added to the machine.
"""

import os
import stat
import sys
import tempfile
from pathlib import Path

from kubette.node.runtimes.helper import linux

# In a user namespace that may make no more, and with no capability: as in Docker, or on Ubuntu 24.04.
_FORBID = 'echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
WITHOUT_NAMESPACES = ["unshare", "--user", "--map-root-user", "sh", "-c", _FORBID, "sh"]

UID, NAME, SUBORDINATE = 54321, "kubette-test", "3000000:65536"


def as_user(*, subordinate_ids):
    """An ordinary user, with or without a range in /etc/subuid. Only root can become one."""
    return [sys.executable, "-P", __file__, "several" if subordinate_ids else "one"]


def _become_user(subordinate_ids, command):
    linux.unshare("mnt")
    linux.mount(None, "/", linux.MS_REC | linux.MS_PRIVATE)
    ranges = f"{NAME}:{SUBORDINATE}\n" if subordinate_ids else ""
    passwd = f"{Path('/etc/passwd').read_text()}{NAME}:x:{UID}:{UID}::/nonexistent:/bin/sh\n"
    for path, text in {"/etc/passwd": passwd, "/etc/subuid": ranges, "/etc/subgid": ranges}.items():
        with tempfile.NamedTemporaryFile("w") as file:
            print(text, end="", file=file, flush=True)
            os.chmod(file.name, 0o644)
            linux.attach_tree(linux.clone_tree(file.name), path)
    _show([sys.base_prefix, sys.prefix, Path(__file__).parents[2]])
    os.setgroups([])
    os.setresgid(UID, UID, UID)
    os.setresuid(UID, UID, UID)
    os.execvpe(command[0], command, os.environ | {"USER": NAME, "LOGNAME": NAME, "PYTHONDONTWRITEBYTECODE": "1"})


def _show(needed):
    """Python or the checkout may be in root's home. Such a closed folder is replaced by one that has only them."""
    folders = sorted({Path(each).resolve() for each in needed})
    trees = {folder: linux.clone_tree(str(folder)) for folder in folders}
    for folder, tree in trees.items():
        if closed := next((each for each in reversed(folder.parents) if _is_closed(each)), None):
            linux.mount("tmpfs", str(closed), 0, "mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            linux.attach_tree(tree, str(folder))


def _is_closed(folder):
    return folder.exists() and not folder.stat().st_mode & stat.S_IXOTH


if __name__ == "__main__":
    os.umask(0o022)
    _become_user(sys.argv[1] == "several", sys.argv[2:])
