"""Containers on a machine that allows no namespaces.

Each has a supervisor: a fork of the helper that confines itself with Landlock and then serves a channel of its own. The
container's commands are its children, so they can signal each other and nothing else. It adopts their orphans, and
kills them all when the main command ends.
"""

import contextlib
import ctypes
import os
import signal
import socket
import sys
from collections.abc import Collection

from kubette.node.runtimes.helper import commands, interception, landlock, linux, procfs
from kubette.node.runtimes.helper.server import Request, Server, Verb, receive_descriptors
from kubette.node.runtimes.helper.specs import Command


class Supervisors:
    def __init__(self, server: Server) -> None:
        self._server, self._pids = server, set[int]()
        self.verbs: dict[str, Verb] = {"supervise": self._supervise, "try_interception": _try_interception}
        server.on_other_exit = self._ended
        _adopt_orphans()

    def _supervise(self, request: Request, writable: list[str], landlock_version: int, intercepts: bool) -> None:
        """The request has the supervisor's channel, and the reply its pid."""

        def work() -> None:
            _adopt_orphans()
            parent = None
            with contextlib.suppress(OSError):  # only Linux has pidfds
                parent = linux.pidfd_open(os.getppid())
            if landlock_version >= landlock.USABLE_VERSION:
                landlock.restrict(writable, landlock_version)
            supervisor = _Supervisor(
                Server(socket.socket(fileno=request.fds.pop()), parent),
                interception.Interceptor(writable) if intercepts else None,
                intercepts_signals=landlock_version < landlock.SIGNALS_VERSION,
            )
            request.answer(os.getpid())
            request.close()
            supervisor.run()

        self._pids.add(request.fork(work))

    def _ended(self, pid: int) -> None:
        if pid in self._pids:  # if it was killed, its processes are the helper's children now
            self._pids.remove(pid)
            _kill_children(spared=self._server.forks)

    def end_all(self) -> None:
        _kill_children()


class _Supervisor:
    def __init__(
        self, server: Server, interceptor: interception.Interceptor | None, *, intercepts_signals: bool
    ) -> None:
        self._server, self._interceptor, self._intercepts_signals = server, interceptor, intercepts_signals

    def run(self) -> None:
        self._server.run({"start_container": self._start, "exec": self._exec}, _kill_children)

    def _start(self, request: Request, command: Command) -> None:
        main = self._server.watch(self._fork(request, command), request)
        main.on_exit += [main.kill, self._kill_all]

    def _exec(self, request: Request, command: Command) -> None:
        self._server.watch(self._fork(request, command), request)

    def _kill_all(self) -> None:
        _kill_children()
        self._server.stop()

    def _fork(self, request: Request, command: Command) -> int:
        ours, theirs = socket.socketpair()

        def work() -> None:
            commands.take_streams(request, command, own_devices=False)
            if self._interceptor:
                socket.send_fds(theirs, [b"."], [interception.intercept(signals=self._intercepts_signals)])
            theirs.close()
            commands.execute(request, command)

        with ours:
            with theirs:
                pid = request.fork(work, [theirs.fileno()])
            if self._interceptor:
                for listener in receive_descriptors(ours, 1)[1]:
                    self._server.add_reader(listener, self._interceptor.answer)
        return pid


def _try_interception(request: Request) -> None:
    """An outer sandbox may have the only listener that there can be, or forbid a look at a child's memory."""

    def work() -> None:
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        interception.intercept(signals=False)
        text, (reader, writer) = ctypes.create_string_buffer(b"."), os.pipe()
        if not (child := os.fork()):
            os.close(writer)
            os._exit(len(os.read(reader, 1)))  # when its parent ends
        interception.read_text(child, ctypes.addressof(text))
        request.answer()

    request.fork(work)


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)


def _kill_children(spared: Collection[int] = ()) -> None:
    """Round by round, since the children of those that die become this process's own."""
    while killed := [pid for pid in procfs.children(os.getpid()) if pid not in spared and _kill(pid)]:
        for pid in killed:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:  # it has become another user's
        return False
    return True
