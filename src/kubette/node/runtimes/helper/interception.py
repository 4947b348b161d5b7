"""Guards what Landlock does not: the modes, owners and times of files, and before Linux 6.12 also signals.

A seccomp filter holds each such system call until the container's supervisor has looked at its target. The supervisor
lets it go on, or makes it fail with EPERM. The caller could change the target in between, so this stops accidents, such
as `chmod -R 777 /data` on the machine's /data, and not attacks.
"""

import contextlib
import errno
import fcntl
import os
import re
import select
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubette.node.runtimes.helper import linux, procfs, seccomp


class FileCall(NamedTuple):
    """Which of a call's arguments name its file."""

    numbers: seccomp.Numbers
    descriptor: int | None = None
    path: int | None = None
    flags: int | None = None
    follows_link: bool = True


FILE_CALLS = {
    "truncate": FileCall((76, 45), path=0),
    "chmod": FileCall((90, None), path=0),
    "fchmod": FileCall((91, 52), descriptor=0),
    "chown": FileCall((92, None), path=0),
    "fchown": FileCall((93, 55), descriptor=0),
    "lchown": FileCall((94, None), path=0, follows_link=False),
    "utime": FileCall((132, None), path=0),
    "setxattr": FileCall((188, 5), path=0),
    "lsetxattr": FileCall((189, 6), path=0, follows_link=False),
    "fsetxattr": FileCall((190, 7), descriptor=0),
    "removexattr": FileCall((197, 14), path=0),
    "lremovexattr": FileCall((198, 15), path=0, follows_link=False),
    "fremovexattr": FileCall((199, 16), descriptor=0),
    "utimes": FileCall((235, None), path=0),
    "fchownat": FileCall((260, 54), descriptor=0, path=1, flags=4),
    "futimesat": FileCall((261, None), descriptor=0, path=1),
    "fchmodat": FileCall((268, 53), descriptor=0, path=1),
    "utimensat": FileCall((280, 88), descriptor=0, path=1, flags=3),
    "fchmodat2": FileCall((452, 452), descriptor=0, path=1, flags=3),
    "setxattrat": FileCall((463, 463), descriptor=0, path=1, flags=2),
    "removexattrat": FileCall((466, 466), descriptor=0, path=1, flags=2),
}
# tgkill is left out. Programs use it only on their own threads, and Go does so all the time.
SIGNAL_CALLS = {"kill": (62, 129), "rt_sigqueueinfo": (129, 138), "pidfd_send_signal": (424, 424)}

_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _PATH_MAX = -100, 0x100, 4096
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_OWN_DESCRIPTORS = re.compile(r"^/(proc/self|proc/thread-self|dev)/fd/")  # as the C library's lchmod names a file


def intercept(*, signals: bool) -> int:
    """For this process and its descendants. Returns the descriptor from which their calls are answered."""
    calls = [each.numbers for each in FILE_CALLS.values()] + (list(SIGNAL_CALLS.values()) if signals else [])
    return seccomp.load_listener(calls)


def read_text(pid: int, address: int) -> str:
    with linux.closing(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
        return os.fsdecode(os.pread(memory, _PATH_MAX, address).partition(b"\0")[0])


class Interceptor:
    """Answers in the supervisor, whose descendants are the container's processes."""

    def __init__(self, writable: Iterable[str]) -> None:
        self._writable = tuple(f"{os.path.realpath(each)}/" for each in writable)
        machine = linux.machine_index()
        self._file_calls = {call.numbers[machine]: call for call in FILE_CALLS.values()}
        self._signal_calls = {numbers[machine]: name for name, numbers in SIGNAL_CALLS.items()}

    def answer(self, listener: int) -> bool:
        """False once no process is left that could call."""
        poller = select.poll()
        poller.register(listener)
        events = dict(poller.poll(0)).get(listener, 0)
        if not events & select.POLLIN:
            return not events & select.POLLHUP
        with contextlib.suppress(FileNotFoundError):  # the caller was interrupted or killed
            fcntl.ioctl(listener, _RECEIVE, notification := bytearray(_NOTIFICATION.size))
            identifier, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            try:
                goes_on, error = self._judge(pid, number, arguments), 0
            except (OSError, OverflowError) as refusal:
                goes_on, error = False, getattr(refusal, "errno", errno.EFAULT)
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(identifier, 0, -error, _CONTINUE if goes_on else 0))
        return True

    def _judge(self, pid: int, number: int, arguments: Sequence[int]) -> bool:
        """Whether the kernel is to do the call. If not, it has been done here. Raises OSError to refuse it."""
        if call := self._file_calls.get(number):
            path = _file_of(pid, call, arguments)
            allowed = not path.startswith("/") or f"{path}/".startswith((*self._writable, "/memfd:"))
        else:
            own, target = procfs.trees(procfs.children(os.getpid())), _signed(arguments[0])
            if self._signal_calls[number] == "pidfd_send_signal":
                target = _process_of(pid, target)
            elif target == -1 and self._signal_calls[number] == "kill":
                _signal_all(set(own) - {_status_field(f"/proc/{pid}/status", b"Tgid")}, _signed(arguments[1]))
                return False
            allowed = _is_among(target, own)
        if not allowed:
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
        return True


def _signed(argument: int) -> int:
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


def _file_of(pid: int, call: FileCall, arguments: Sequence[int]) -> str:
    """Its real path. That of a pipe or a socket has no leading slash."""
    descriptor = _AT_FDCWD if call.descriptor is None else _signed(arguments[call.descriptor])
    start = f"/proc/{pid}/cwd" if descriptor == _AT_FDCWD else f"/proc/{pid}/fd/{descriptor}"
    path = read_text(pid, arguments[call.path]) if call.path is not None and arguments[call.path] else ""
    if not path:
        return os.readlink(start)
    follows = call.follows_link and (call.flags is None or not arguments[call.flags] & _AT_SYMLINK_NOFOLLOW)
    path = os.path.join(start, _OWN_DESCRIPTORS.sub(f"/proc/{pid}/fd/", _STREAMS.get(path, path)))
    with linux.closing(os.open(path, os.O_PATH | (0 if follows else os.O_NOFOLLOW))) as fd:
        return os.readlink(f"/proc/self/fd/{fd}")


def _status_field(path: str, name: bytes) -> int | None:
    found = re.search(rb"(?m)^%s:\s+(\d+)" % name, procfs.read(path))
    return int(found[1]) if found else None


def _process_of(pid: int, descriptor: int) -> int:
    """The descriptor is a pidfd, or a folder of /proc."""
    target = _status_field(f"/proc/{pid}/fdinfo/{descriptor}", b"Pid")
    if not (target := target or _status_field(f"/proc/{pid}/fd/{descriptor}/status", b"Tgid")):
        raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    return target


def _is_among(target: int, own: Sequence[int]) -> bool:
    """A command starts a session, so no process group has both the container's processes and others."""
    if target < 0:
        return any(_status_field(f"/proc/{each}/status", b"NSpgid") == -target for each in own)
    return target == 0 or target in own or not os.path.exists(f"/proc/{target}")


def _signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
