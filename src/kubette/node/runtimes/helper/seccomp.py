"""The RuntimeDefault seccomp profile, which allows what containerd's does, and the loading of filters.

The older system calls are a closed set, so those to refuse are listed. Every call newer than the profile answers
ENOSYS, on which C libraries fall back to an older one.
"""

import ctypes
import errno
import struct
from collections.abc import Collection, Iterable

from kubette.node.runtimes.helper import linux

Numbers = tuple[int, int | None]  # on each of `linux.MACHINES`; None where it does not exist

# By the capability that allows them. No capability allows those under "".
REFUSED: dict[str, dict[str, Numbers]] = {
    "": {
        "uselib": (134, None),
        "ustat": (136, None),
        "sysfs": (139, None),
        "pivot_root": (155, 41),
        "_sysctl": (156, None),
        "swapon": (167, 224),
        "swapoff": (168, 225),
        "nfsservctl": (180, 42),
        "kexec_load": (246, 104),
        "add_key": (248, 217),
        "request_key": (249, 218),
        "keyctl": (250, 219),
        "migrate_pages": (256, 238),
        "move_pages": (279, 239),
        "kexec_file_load": (320, 294),
        "userfaultfd": (323, 282),
        "io_uring_setup": (425, 425),
        "io_uring_enter": (426, 426),
        "io_uring_register": (427, 427),
    },
    "SYS_ADMIN": {
        "syslog": (103, 116),
        "mount": (165, 40),
        "umount2": (166, 39),
        "sethostname": (170, 161),
        "setdomainname": (171, 162),
        "quotactl": (179, 60),
        "lookup_dcookie": (212, 18),
        "unshare": (272, 97),
        "perf_event_open": (298, 241),
        "fanotify_init": (300, 262),
        "setns": (308, 268),
        "bpf": (321, 280),
        "open_tree": (428, 428),
        "move_mount": (429, 429),
        "fsopen": (430, 430),
        "fsconfig": (431, 431),
        "fsmount": (432, 432),
        "fspick": (433, 433),
        "mount_setattr": (442, 442),
        "quotactl_fd": (443, 443),
    },
    "DAC_READ_SEARCH": {"open_by_handle_at": (304, 265)},
    "SYS_BOOT": {"reboot": (169, 142)},
    "SYS_CHROOT": {"chroot": (161, 51)},
    "SYS_MODULE": {"init_module": (175, 105), "delete_module": (176, 106), "finit_module": (313, 273)},
    "SYS_NICE": {
        "mbind": (237, 235),
        "set_mempolicy": (238, 237),
        "get_mempolicy": (239, 236),
        "set_mempolicy_home_node": (450, 450),
    },
    "SYS_PACCT": {"acct": (163, 89)},
    "SYS_PTRACE": {"kcmp": (312, 272), "pidfd_getfd": (438, 438), "process_madvise": (440, 440)},
    "SYS_RAWIO": {"iopl": (172, None), "ioperm": (173, None)},
    "SYS_TIME": {"settimeofday": (164, 170), "clock_settime": (227, 112)},
    "SYS_TTY_CONFIG": {"vhangup": (153, 58)},
}
# Those that are refused for some values of their first argument, or answer ENOSYS.
INSPECTED = {"socket": (41, 198), "clone": (56, 220), "personality": (135, 92), "clone3": (435, 435)}

_NEWEST = 456  # futex_requeue
_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_AF_VSOCK = 40
_PERSONALITIES = (0, 0x8, 0x20000, 0x20008, 0xFFFFFFFF)
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in struct seccomp_data
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5

Instruction = tuple[int, int, int, int]  # the operation, how many to skip if true and if false, and the operand
_ALLOW: Instruction = (_RETURN, 0, 0, 0x7FFF0000)
_NOTIFY: Instruction = (_RETURN, 0, 0, 0x7FC00000)
_REFUSE: Instruction = (_RETURN, 0, 0, 0x50000 | errno.EPERM)
_UNKNOWN: Instruction = (_RETURN, 0, 0, 0x50000 | errno.ENOSYS)


def program(capabilities: Collection[str], machine: int) -> list[Instruction]:
    def when(number: int, *body: Instruction) -> list[Instruction]:
        return [(_IF_EQUAL, 0, len(body), number), *body]

    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), _UNKNOWN]
    code += [(_LOAD, 0, 0, _NUMBER), (_IF_ABOVE, 0, 1, _NEWEST), _UNKNOWN]
    for capability, calls in REFUSED.items():
        for numbers in () if capability in capabilities else calls.values():
            if (number := numbers[machine]) is not None:
                code += when(number, _REFUSE)
    argument = (_LOAD, 0, 0, _FIRST_ARGUMENT)
    code += when(INSPECTED["socket"][machine], argument, *when(_AF_VSOCK, _REFUSE), _ALLOW)
    allowed = [each for personality in _PERSONALITIES for each in when(personality, _ALLOW)]
    code += when(INSPECTED["personality"][machine], argument, *allowed, _REFUSE)
    if "SYS_ADMIN" not in capabilities:
        new_namespace = (_IF_ANY_BIT, 0, 1, sum(linux.NAMESPACES.values()))
        code += when(INSPECTED["clone"][machine], argument, new_namespace, _REFUSE, _ALLOW)
        code += when(INSPECTED["clone3"][machine], _UNKNOWN)  # its flags are in memory, where a filter cannot look
    return [*code, _ALLOW]


def load(capabilities: Collection[str]) -> None:
    _load(program(capabilities, linux.machine_index()), 0)


def load_listener(calls: Iterable[Numbers]) -> int:
    """Each of these calls will wait for an answer from whoever has the descriptor that this returns."""
    machine = linux.machine_index()
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), _ALLOW, (_LOAD, 0, 0, _NUMBER)]
    for numbers in calls:
        if (number := numbers[machine]) is not None:
            code += [(_IF_EQUAL, 0, 1, number), _NOTIFY]
    return _load([*code, _ALLOW], _NEW_LISTENER | _WAIT_KILLABLE)


def _load(code: list[Instruction], flags: int) -> int:
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    return linux.syscall("seccomp", _SET_FILTER, flags, struct.pack("HP", len(code), ctypes.addressof(buffer)))
