"""Runs one command, and sees to it that nothing it started outlives it or the agent.

The agent holds the other end of a socket. When that closes, even because the agent was killed, so is every descendant.
This file runs as a script in a bare interpreter, once for each command, so it imports as little as it can.
"""

import ctypes
import fcntl
import marshal
import os
import select
import signal
import sys
import termios

START_ERROR = 128
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def main(lifeline: int, agent: int) -> int:
    os.set_inheritable(lifeline, False)
    with open(lifeline, "rb", closefd=False) as orders:
        try:
            command, environment, folder, cpus, terminal = marshal.load(orders)
        except EOFError:
            return 128 + signal.SIGKILL
    _prctl(_SET_CHILD_SUBREAPER, 1)  # orphans come to us, so that none is lost from sight
    if (child := os.fork()) == 0:
        _become(command, environment, folder, cpus, terminal)
    try:
        return _wait(child, lifeline, agent)
    finally:
        _kill_everything(child)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _become(command: list[str], environment: dict[str, str], folder: str, cpus: list[int], terminal: bool) -> None:
    try:
        os.setsid()
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if cpus and sys.platform == "linux":
            os.sched_setaffinity(0, cpus)
        os.chdir(folder)
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        os.write(2, f"cannot start {command[0]}: {getattr(error, 'strerror', error)}\n".encode())
    finally:
        os._exit(START_ERROR)


def _wait(child: int, lifeline: int, agent: int) -> int:
    signals, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: None)
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    poller.register(signals, select.POLLIN)
    # A fork of the agent may keep the lifeline open, so the parent is watched too.
    while os.getppid() == agent:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        ready = dict(poller.poll(1000))
        if lifeline in ready or (signals in ready and set(os.read(signals, 256)) != {signal.SIGCHLD}):
            break
    return 128 + signal.SIGKILL


def _kill_everything(child: int) -> None:
    _kill(-child)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                killed = [orphan for orphan in (_children() if sys.platform == "linux" else [child]) if _kill(orphan)]
                if not killed:  # what is left has become another user's
                    return
                os.wait()
    except ChildProcessError:
        pass


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def _children() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and _parent_of(name) == os.getpid()]


def _parent_of(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), int(sys.argv[2])))
