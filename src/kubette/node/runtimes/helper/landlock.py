"""Landlock, which confines a process without namespaces or privileges."""

import os
import struct
from collections.abc import Iterable

from kubette.node.runtimes.helper import linux

USABLE_VERSION = 2  # Linux 5.19; the first version forbids every move between two folders
SIGNALS_VERSION = 6  # Linux 6.12, the first that can keep signals inside
_GET_VERSION, _PATH_BENEATH, _SCOPE_SIGNAL = 1, 1, 2
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_CHANGE_FOLDER = 0x1FF << 4  # to remove an entry, or to make one of any type
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty")


def version() -> int:
    """0 where there is none."""
    try:
        return linux.syscall("landlock_create_ruleset", None, 0, _GET_VERSION)
    except OSError:
        return 0


def restrict(writable: Iterable[str], known: int) -> None:
    """This process and its descendants may write only there, and signal only each other, as far as that version can."""
    on_files = _WRITE_FILE | (_TRUNCATE if known >= 3 else 0)
    on_folders = on_files | _CHANGE_FOLDER | _REFER
    handled = struct.pack("3Q", on_folders, 0, _SCOPE_SIGNAL if known >= SIGNALS_VERSION else 0)
    with linux.closing(linux.syscall("landlock_create_ruleset", handled, len(handled), 0)) as rules:
        for path in (*writable, *filter(os.path.exists, _DEVICES)):
            with linux.closing(os.open(path, os.O_PATH)) as fd:
                rule = struct.pack("=Qi", on_folders if os.path.isdir(path) else on_files, fd)
                linux.syscall("landlock_add_rule", rules, _PATH_BENEATH, rule, 0, about=path)
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        linux.syscall("landlock_restrict_self", rules, 0)
