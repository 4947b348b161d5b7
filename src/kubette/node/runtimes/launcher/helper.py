"""Starts the helper process and calls its verbs. `helper.server` describes the wire."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from kubette.node.runtimes import helper
from kubette.node.runtimes.helper import linux
from kubette.node.runtimes.helper.server import close_all, receive_descriptors
from kubette.node.runtimes.helper.specs import Isolation
from kubette.node.runtimes.launcher.ids import IdMaps

_CALLS_AT_ONCE = 32  # so that the channel never fills, and a burst of pods does not use up descriptors
_CAP_SYS_ADMIN = 1 << linux.CAPABILITIES.index("SYS_ADMIN")


class HelperError(OSError):
    kind = ""  # "start" if a command could not be run, and "config" if its container's settings are at fault

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class Reply(NamedTuple):
    result: Any
    fds: list[int]  # the caller's to close


class _Call:
    def __init__(self, channel: socket.socket, verb: str, fds: Sequence[int], arguments: dict[str, Any]) -> None:
        self.socket, theirs = socket.socketpair()
        self._data, self._fds = b"", list[int]()
        try:
            with theirs, _memory_file() as file:
                theirs.setblocking(True)  # whatever socket.setdefaulttimeout says
                file.write(json.dumps([verb, arguments]).encode())
                file.seek(0)
                socket.send_fds(channel, [b"."], [theirs.fileno(), file.fileno(), *fds])
        except BaseException as error:
            self.close()
            if isinstance(error, ConnectionError):
                raise HelperError("kubette's helper process has ended: start kubette again") from None
            raise

    def receive(self) -> bool:
        """Whether more may come."""
        data, fds = receive_descriptors(self.socket, 1 << 16)
        self._data += data
        self._fds += fds
        return bool(data)

    def reply(self) -> Reply:
        if not self._data.strip():
            raise HelperError("the helper process gave no answer")
        message = json.loads(self._data.strip().splitlines()[-1])
        if "error" in message:
            error = HelperError(message["errno"], message["error"])
            error.kind = message["kind"]
            raise error
        fds, self._fds = self._fds, []
        return Reply(message["result"], fds)

    def close(self) -> None:
        self.socket.close()
        close_all(self._fds)


def _memory_file() -> IO[bytes]:
    """A request may be larger than a socket's buffer, and may hold Secrets."""
    return open(linux.memfd_create("request"), "w+b") if sys.platform == "linux" else tempfile.TemporaryFile()


async def readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


class Channel:
    """The way to the helper, or to a supervisor. Calls raise OSError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._connection, self._turns = connection, asyncio.Semaphore(_CALLS_AT_ONCE)

    async def call(self, verb: str, fds: Sequence[int] = (), /, **arguments: Any) -> Reply:
        async with self._turns:
            with contextlib.closing(_Call(self._connection, verb, fds, arguments)) as call:
                await readable(call.socket.fileno())
                while call.receive():
                    await readable(call.socket.fileno())
                return call.reply()

    def call_blocking(self, verb: str, fds: Sequence[int] = (), /, **arguments: Any) -> Reply:
        """For start-up, and for the rare caller that cannot wait in the loop."""
        with contextlib.closing(_Call(self._connection, verb, fds, arguments)) as call:
            call.socket.setblocking(True)
            while call.receive():
                pass
            return call.reply()

    def tell(self, verb: str, /, **arguments: Any) -> None:
        """A call whose outcome is of no interest."""
        with contextlib.suppress(OSError):
            _Call(self._connection, verb, (), arguments).close()

    def close(self) -> None:
        with self._connection, contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)  # a fork of this process may have a copy


class SetupError(HelperError):
    def __init__(self, step: str, cause: OSError) -> None:
        super().__init__(cause.errno, str(cause))
        self.step = step  # "user namespace", "id maps" or "namespaces"


class Helper(Channel):
    def __init__(self, isolation: Isolation, maps: IdMaps, cgroup: str = "") -> None:
        """Blocks until it serves, which takes about as long as Python's start. Raises `SetupError`."""
        self.isolation, self.ids, self.cgroup = isolation, maps.ids, cgroup
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        with theirs:
            script = Path(helper.__file__).with_name("__main__.py")
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", script, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                start_new_session=True,
            )
        # Root needs no user namespace for plain processes, and in one they could not listen on the machine's port 80.
        user_namespace = isolation == "containers" or (isolation == "processes" and not _may_mount())
        step = "user namespace"
        try:
            self.call_blocking("begin", isolation=isolation, user_namespace=user_namespace)
            step = "id maps"
            if user_namespace:
                maps.write(self._process.pid)
            step = "namespaces"
            self.call_blocking("enter", ids=self.ids, cgroup=cgroup)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise SetupError(step, error) from None
            raise

    def close(self) -> None:
        """No process of its own is left when this returns."""
        super().close()
        self._process.wait()

    async def remove_tree(self, path: Path) -> None:
        await self.call("remove_tree", folder=str(path))

    async def run_chrooted(
        self, folder: Path, file: Path, function: str, arguments: dict[str, Any], *, fds: list[int], lower: list[Path]
    ) -> object:
        """Calls a function of a Python file as the containers' root. It gets `fds`, and one for each of `lower`."""
        with contextlib.ExitStack() as stack:
            folders = [stack.enter_context(linux.closing(os.open(path, os.O_RDONLY))) for path in lower]
            where = {"folder": str(folder), "file": str(file), "function": function}
            return (await self.call("run_chrooted", [*fds, *folders], **where, arguments=arguments)).result


def _may_mount() -> bool:
    return bool(linux.permitted_capabilities() & _CAP_SYS_ADMIN)
