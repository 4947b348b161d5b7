"""The helper's loop: it takes requests, forks, passes signals on and reports exits.

A request is one byte on the channel, with descriptors: a socket for the reply, a file with the verb and its arguments,
and any that the verb needs. The reply is lines of JSON, of which the last counts, and it is whole when the socket
closes. So a forked child can answer by itself, and a successful exec ends the reply. Nothing here waits for kubette.
"""

import contextlib
import errno
import gc
import json
import os
import resource
import selectors
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

MAX_DESCRIPTORS = 64
START_ERROR = 128


class Refusal(Exception):
    """A failure that kubette tells apart by its kind."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def receive_descriptors(source: socket.socket, size: int) -> tuple[bytes, list[int]]:
    data, fds, flags, _ = socket.recv_fds(source, size, MAX_DESCRIPTORS)
    for fd in fds:
        os.set_inheritable(fd, False)  # recv_fds ignores MSG_CMSG_CLOEXEC in early releases of 3.11
    if flags & socket.MSG_CTRUNC:
        close_all(fds)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    return data, fds


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def close_others(kept: Iterable[int]) -> None:
    """Leaves the standard streams too."""
    first = 3
    for fd in sorted({*kept, resource.getrlimit(resource.RLIMIT_NOFILE)[0]}):
        if fd > first:
            os.closerange(first, fd)
        first = max(first, fd + 1)


class Request:
    def __init__(self, fds: list[int]) -> None:
        self.reply, self.fds = socket.socket(fileno=fds[0]), fds[2:]
        self.forks: list[int] = []
        with open(fds[1], "rb") as file:
            self.verb, self.arguments = json.load(file)

    def answer(self, result: object = None, fds: Sequence[int] = ()) -> None:
        self._send({"result": result}, fds)

    def hand_over(self, fd: int) -> None:
        """Adds a descriptor to the reply, whoever ends it."""
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self.reply, [b"\n"], [fd])

    def fail(self, error: BaseException) -> None:
        details = {"errno": getattr(error, "errno", None), "kind": getattr(error, "kind", "")}
        self._send({"error": describe(error), **details})

    def _send(self, message: object, fds: Sequence[int] = ()) -> None:
        with contextlib.suppress(ConnectionError):  # the caller was cancelled
            socket.send_fds(self.reply, [json.dumps(message).encode() + b"\n"], fds)

    def close(self) -> None:
        self.reply.close()
        close_all(self.fds)

    def fork(self, work: Callable[[], object], keep: Iterable[int | None] = ()) -> int:
        """The child has only the request's descriptors and those to keep. If the work fails, so does the request."""
        if pid := os.fork():
            self.forks.append(pid)
            return pid
        try:
            gc.disable()  # an object of the parent's would close a descriptor whose number is in use again
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            close_others([self.reply.fileno(), *self.fds, *filter(None, keep)])
            work()
            os._exit(0)
        except BaseException as error:
            self.fail(error)
        finally:
            os._exit(START_ERROR)


def forbid_imports() -> None:
    """After a change of root, a late import would run an image's code with every capability."""
    sys.meta_path.clear()


class Child:
    """A command. kubette holds the other end of its lifeline, sends signal numbers down it, and hangs up to kill."""

    def __init__(self, pid: int, lifeline: socket.socket) -> None:
        self.pid, self.lifeline = pid, lifeline
        self.oom_killed = False
        self.on_exit: list[Callable[[], object]] = []

    def kill(self) -> None:
        for target in (-self.pid, self.pid):  # it may not have made its process group yet
            with contextlib.suppress(OSError):
                os.kill(target, signal.SIGKILL)


Verb = Callable[..., None]  # takes the request, and its arguments by name


class Server:
    def __init__(self, channel: socket.socket, parent: int | None = None) -> None:
        """`parent` is a pidfd. The channel's end is not enough, since a fork of kubette may keep it open."""
        self._channel, self._selector = channel, selectors.DefaultSelector()
        self._verbs: Mapping[str, Verb] = {}
        self._children: dict[int, Child] = {}
        self.forks: set[int] = set()  # the children that it made itself, as opposed to orphans that it adopted
        self._running = True
        self.on_other_exit: Callable[[int], object] = lambda pid: None
        self.tick: Callable[[], float | None] = lambda: None  # does timed work, and says how soon there is more
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._selector.register(self._woken, selectors.EVENT_READ, self._reap)
        self._selector.register(channel, selectors.EVENT_READ, self._serve)
        if parent is not None:
            self._selector.register(parent, selectors.EVENT_READ, self.stop)

    def run(self, verbs: Mapping[str, Verb], at_end: Callable[[], object] = lambda: None) -> NoReturn:
        self._verbs = verbs
        try:
            while self._running:
                for key, _ in self._selector.select(self.tick()):
                    key.data()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        try:
            for child in self._children.values():
                child.kill()
            at_end()
        finally:
            os._exit(0)

    def stop(self) -> None:
        self._running = False

    def _serve(self) -> None:
        try:
            data, fds = receive_descriptors(self._channel, 1)
        except ConnectionError:
            data = b""
        except OSError:  # out of descriptors: the caller sees its reply socket close
            return
        if not data:
            return self.stop()
        with contextlib.closing(Request(fds)) as request:
            try:
                self._verbs[request.verb](request, **request.arguments)
            except Exception as error:
                request.fail(error)
            self.forks.update(request.forks)

    def add_reader(self, fd: int, read: Callable[[int], bool]) -> None:
        """Closes the descriptor once `read` has returned False."""

        def ready() -> None:
            if not read(fd):
                self._selector.unregister(fd)
                os.close(fd)

        self._selector.register(fd, selectors.EVENT_READ, ready)

    def watch(self, pid: int, request: Request) -> Child:
        """Takes the request's last descriptor as the child's lifeline."""
        child = self._children[pid] = Child(pid, socket.socket(fileno=request.fds.pop()))
        child.lifeline.setblocking(False)
        self._selector.register(child.lifeline, selectors.EVENT_READ, lambda: self._pass_signals(child))
        return child

    def _pass_signals(self, child: Child) -> None:
        if self._children.get(child.pid) is not child:  # it was reaped in this same round
            return
        try:
            numbers = child.lifeline.recv(64)
        except OSError:
            numbers = b""
        for number in numbers:
            with contextlib.suppress(OSError):
                os.kill(child.pid, number)
        if not numbers:
            self._selector.unregister(child.lifeline)
            child.kill()

    def _reap(self) -> None:
        os.read(self._woken, 4096)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.forks.discard(ended[0])
                if child := self._children.pop(ended[0], None):
                    self._report(child, os.waitstatus_to_exitcode(ended[1]))
                else:
                    self.on_other_exit(ended[0])

    def _report(self, child: Child, code: int) -> None:
        for callback in child.on_exit:
            with contextlib.suppress(OSError):
                callback()
        with contextlib.suppress(KeyError):
            self._selector.unregister(child.lifeline)
        report: dict[str, Any] = {"code": code if code >= 0 else 128 - code, "oom_killed": child.oom_killed}
        with child.lifeline, contextlib.suppress(OSError):
            child.lifeline.send(json.dumps(report).encode())
