"""The last steps of a forked child: its streams, its user and capabilities, and exec."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
import sys
import termios
from collections.abc import Collection, Iterator
from typing import NamedTuple, NoReturn

from kubette.node.runtimes.helper import linux, seccomp
from kubette.node.runtimes.helper.server import Refusal, Request
from kubette.node.runtimes.helper.specs import Command, Privileges

_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_SECBIT_NO_SETUID_FIXUP, _SECBIT_KEEP_CAPS = 1 << 2, 1 << 4
_AMBIENT_RAISE = 2
_MAX_TABLE_BYTES = 16 << 20


class User(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


def find_user(privileges: Privileges) -> User:
    """By the container's own /etc/passwd and /etc/group. The C library is not asked, since it would load plugins."""
    wanted, group = privileges["user"] or "0", privileges["group"]
    column = 2 if wanted.isdecimal() else 0
    row = next((row for row in _table("/etc/passwd", 6) if row[column] == wanted and row[3].isdecimal()), None)
    if row is None and not wanted.isdecimal():
        raise OSError(f'no users found: the image\'s /etc/passwd has no user "{wanted}"')
    name, _, uid, gid, _, home = row[:6] if row else ("", "", wanted, "0", "", "/")
    groups = list(_table("/etc/group", 4))
    if group.isdecimal():
        gid = group
    elif group and not (gid := next((row[2] for row in groups if row[0] == group), "")):
        raise OSError(f'no groups found: the image\'s /etc/group has no group "{group}"')
    own = [int(row[2]) for row in groups if name and privileges["image_groups"] and name in row[3].split(",")]
    return User(int(uid), int(gid), sorted({int(gid), *own, *privileges["groups"]}), home or "/")


def _table(path: str, columns: int) -> Iterator[list[str]]:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(_MAX_TABLE_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return
    for line in os.fsdecode(data).splitlines():
        if len(row := line.strip().split(":")) >= columns and row[2].isdecimal():
            yield row


def take_streams(request: Request, command: Command, *, own_devices: bool) -> None:
    """The request has the three streams. A terminal is made here, so that it has a name in the container."""
    os.setsid()
    streams = request.fds[:3]
    if command["terminal"]:
        master, terminal = _open_terminal() if own_devices else (None, streams[0])
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        if master is not None:
            request.hand_over(master)
        streams = [terminal] * 3
    for number, fd in enumerate(streams):
        os.dup2(fd, number)


def _open_terminal() -> tuple[int, int]:
    master = os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY)
    fcntl.ioctl(master, _TIOCSPTLCK, bytes(4))
    return master, fcntl.ioctl(master, _TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)


def renumber(user: User) -> None:
    """Where there is only one id, a user namespace of the container's own gives it the wanted number."""
    linux.unshare("user")
    linux.write("/proc/self/uid_map", f"{user.uid} 0 1")
    linux.write("/proc/self/gid_map", f"{user.gid} 0 1")


def drop_privileges(privileges: Privileges, user: User | None, kept: Collection[str] = ()) -> None:
    """Becomes the user, if one is given. Capabilities in `kept` survive exec even for a user who is not root."""
    held = linux.permitted_capabilities()
    wanted = held & sum(1 << linux.CAPABILITIES.index(name) for name in {*privileges["capabilities"], *kept})
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    for number in range(held.bit_length()):
        if not wanted >> number & 1:
            linux.prctl(linux.PR_CAPBSET_DROP, number)
    if privileges["seccomp"]:
        seccomp.load(privileges["capabilities"])  # while CAP_SYS_ADMIN is held, or it would need no_new_privs
    # Without the fix-up, access(2) too counts the capabilities that are kept.
    linux.prctl(linux.PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP if kept else _SECBIT_KEEP_CAPS)
    if user:
        if os.isatty(0):
            os.fchown(0, user.uid, -1)
        os.setgroups(user.groups)
        os.setresgid(user.gid, user.gid, user.gid)
        os.setresuid(user.uid, user.uid, user.uid)
    ambient = [linux.CAPABILITIES.index(name) for name in kept]
    linux.set_capabilities(wanted, sum(1 << number for number in ambient))
    for number in ambient:
        linux.prctl(linux.PR_CAP_AMBIENT, _AMBIENT_RAISE, number)
    if privileges["no_new_privileges"]:
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)


def execute(request: Request, command: Command, home: str = "/") -> NoReturn:
    arguments, environment = command["arguments"], {"HOME": home, **command["environment"]}
    if command["terminal"]:
        environment.setdefault("TERM", "xterm")
    if command["cpus"] and sys.platform == "linux":
        os.sched_setaffinity(0, command["cpus"])
    try:
        os.chdir(command["folder"])
    except OSError as error:
        raise Refusal("start", f'chdir to cwd ("{command["folder"]}") failed: {_reason(error)}') from None
    program = _find_program(arguments[0] if arguments else "", environment.get("PATH", ""))
    request.answer()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, arguments, environment)
    except (OSError, ValueError) as error:
        # By now runc has reported the start, so this is an ordinary failure of the container's.
        os.write(2, os.fsencode(f"exec {program}: {_reason(error)}\n"))
        os._exit(1)


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).lower()


def _find_program(name: str, search_path: str) -> str:
    """The messages are runc's, which people search for."""

    def check(path: str) -> str:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode) or not mode & 0o111:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return path

    if "/" in name:
        try:
            return check(name)
        except (OSError, ValueError) as error:
            step = "" if isinstance(error, PermissionError) else f"stat {name}: "
            raise Refusal("start", f'exec: "{name}": {step}{_reason(error)}') from None
    for folder in search_path.split(":"):
        with contextlib.suppress(OSError, ValueError):
            return check(os.path.join(folder or ".", name))
    raise Refusal("start", f'exec: "{name}": executable file not found in $PATH')
