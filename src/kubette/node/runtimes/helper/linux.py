"""The system calls that `os` lacks, for x86-64 and arm64. Each raises OSError.

Portable builds of Python, such as conda's, are made against old headers, and lack even pidfds and memfds.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Iterable, Iterator

NAMESPACES = {
    "mnt": 0x20000,
    "cgroup": 0x2000000,
    "uts": 0x4000000,
    "ipc": 0x8000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
# In the order of their numbers.
CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP"),
    *("LINUX_IMMUTABLE", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "IPC_OWNER"),
    *("SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT", "SYS_PTRACE", "SYS_PACCT", "SYS_ADMIN", "SYS_BOOT", "SYS_NICE"),
    *("SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD", "LEASE", "AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP"),
    *("MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG", "WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ", "PERFMON", "BPF"),
    "CHECKPOINT_RESTORE",
)
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REC, MS_PRIVATE, MS_SLAVE = 1 << 14, 1 << 18, 1 << 19
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_NAME, PR_CAPBSET_DROP = 1, 4, 15, 24
PR_SET_SECUREBITS, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT = 28, 36, 38, 47

MACHINES = ("x86_64", "aarch64")
# The numbers on each of `MACHINES`. From 424 on, they are the same everywhere.
SYSCALLS = {
    "capget": (125, 90),
    "capset": (126, 91),
    "pivot_root": (155, 41),
    "keyctl": (250, 219),
    "seccomp": (317, 277),
    "memfd_create": (319, 279),
    "pidfd_send_signal": (424, 424),
    "pidfd_open": (434, 434),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "openat2": (437, 437),
    "mount_setattr": (442, 442),
    "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
}

_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MNT_DETACH = 1, 4, 2
_RESOLVE_NO_MAGICLINKS, _RESOLVE_BENEATH = 2, 8
_CAPABILITY_VERSION_3, _MFD_CLOEXEC = 0x20080522, 1
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)
Argument = int | str | bytes | None


def _call(label: str, function: str, *arguments: Argument) -> int:
    converted = [
        ctypes.c_long(each) if isinstance(each, int) else None if each is None else os.fsencode(each)
        for each in arguments
    ]
    result: int = getattr(_libc, function)(*converted)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{label}: {os.strerror(number)}")
    return result


def machine_index() -> int:
    if (machine := os.uname().machine) not in MACHINES:
        raise OSError(f"the processor is {machine}, and only {' and '.join(MACHINES)} are supported")
    return MACHINES.index(machine)


def syscall(name: str, *arguments: Argument, about: str = "") -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, f"{name}: only Linux has it")
    return _call(f"{name} {about}".strip(), "syscall", SYSCALLS[name][machine_index()], *arguments)


def prctl(option: int, first: Argument = 0, second: Argument = 0) -> None:
    _call(f"prctl {option}", "prctl", option, first, second, 0, 0)


def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, None, 0)


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name, _MFD_CLOEXEC)


def _flags(kinds: Iterable[str]) -> int:
    return sum(NAMESPACES[kind] for kind in kinds)


def unshare(*kinds: str) -> None:
    _call(f"unshare {', '.join(kinds)}", "unshare", _flags(kinds))


def setns(fd: int, *kinds: str) -> None:
    """Several kinds need a pidfd."""
    _call(f"setns {', '.join(kinds)}", "setns", fd, _flags(kinds))


def open_namespace(kind: str, process: int | str = "self") -> int:
    return os.open(f"/proc/{process}/ns/{kind}", os.O_RDONLY)


def bring_up_loopback() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def mount(kind: str | None, target: str, flags: int = 0, options: str | None = None) -> None:
    _call(f"mount {kind or 'of'} {target}", "mount", kind, target, kind, flags, options)


def unmount(target: str) -> None:
    _call(f"umount {target}", "umount2", target, _MNT_DETACH)


def clone_tree(source: str | int, attributes: int = 0) -> int:
    """A recursive bind mount of a path or a descriptor, not yet attached. Its attributes are `MS_` flags up to 8."""
    at, path = (source, "") if isinstance(source, int) else (_AT_FDCWD, source)
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_RECURSIVE | _AT_EMPTY_PATH
    tree = syscall("open_tree", at, path, flags, about=path)
    if attributes:
        _set_attributes(tree, "", _AT_EMPTY_PATH | _AT_RECURSIVE, attributes)
    return tree


def attach_tree(tree: int, target: str) -> None:
    """Closes the descriptor."""
    syscall("move_mount", tree, "", _AT_FDCWD, target, _MOVE_MOUNT_F_EMPTY_PATH, about=target)
    os.close(tree)


def make_read_only(target: str) -> None:
    """That one mount, and not those below it."""
    _set_attributes(_AT_FDCWD, target, 0, MS_RDONLY)


def _set_attributes(at: int, path: str, flags: int, attributes: int) -> None:
    request = struct.pack("4Q", attributes, 0, 0, 0)
    syscall("mount_setattr", at, path, flags, request, len(request), about=path)


def open_beneath(folder: int, path: str) -> int:
    """An O_PATH descriptor. Fails with EXDEV if the path, or a link in it, leads out of the folder."""
    how = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_BENEATH | _RESOLVE_NO_MAGICLINKS)
    return syscall("openat2", folder, path, how, len(how), about=path)


def pivot_root(folder: str) -> None:
    """Makes this mount the root, and lets go of the old one."""
    os.chdir(folder)
    syscall("pivot_root", ".", ".")
    unmount(".")
    os.chdir("/")


def permitted_capabilities() -> int:
    """As a bit mask."""
    sets = ctypes.create_string_buffer(24)
    syscall("capget", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), ctypes.addressof(sets))
    _, low, _, _, high, _ = struct.unpack("6I", sets.raw)
    return int(high << 32 | low)


def set_capabilities(held: int, inheritable: int) -> None:
    """Each is a bit mask."""
    halves = [mask >> shift & 0xFFFFFFFF for shift in (0, 32) for mask in (held, held, inheritable)]
    syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("6I", *halves))


def write(path: str, text: str) -> None:
    """To a file of the kernel's, which wants it in one piece."""
    with closing(os.open(path, os.O_WRONLY)) as fd:
        try:
            os.write(fd, text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)
