"""A command that runs under the shim, with its pipes or its terminal. It is a `Session`."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import marshal
import os
import socket
import struct
import subprocess
import sys
import termios
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from kubette.api.streams import STDERR, STDOUT, StreamOptions

SHIM = str(Path(__file__).with_name("shim.py"))
CHUNK_BYTES = 64 << 10
QUEUED_CHUNKS = 4  # beyond this the command has to wait for its reader
_END_OF_INPUT = b"\x04"


class Launch(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    folder: str = "/"
    cpus: Sequence[int] = ()
    wrappers: int = 0  # how many processes stand between the shim and the command itself
    takes_terminal: bool = False  # whether a wrapper makes the terminal the controlling one


class Child:
    def __init__(self, launch: Launch, options: StreamOptions, alive: dict[Child, None]) -> None:
        """It is in `alive` until it has ended. Raises OSError."""
        self._loop, self._options, self._wrappers, self._alive = (
            asyncio.get_running_loop(),
            options,
            launch.wrappers,
            alive,
        )
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._readable, self._writable, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._outputs: dict[int, int] = {}  # the channel of each descriptor
        self._input: int | None = None
        self._exit_code = 0
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._close_streams)
            streams = self._open_terminal(theirs) if options.tty else self._open_pipes(theirs)
            self._lifeline, far_end = socket.socketpair()
            on_failure.enter_context(self._lifeline)
            theirs.enter_context(far_end)
            self._shim = subprocess.Popen(
                [sys.executable, "-I", "-S", SHIM, str(far_end.fileno()), str(os.getpid())],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=[far_end.fileno()],
                env={},
                start_new_session=True,
            )
            on_failure.pop_all()
        alive[self] = None
        # Through the socket, since a command line is there for every user to read.
        terminal = options.tty and not launch.takes_terminal
        orders = list(launch.command), dict(launch.environment), launch.folder, list(launch.cpus), terminal
        with contextlib.suppress(OSError):  # the shim has died, which is noticed below
            self._lifeline.sendall(marshal.dumps(orders))
        self._loop.add_reader(self._lifeline.fileno(), self.reap)
        for descriptor in (*self._outputs, *([] if self._input is None else [self._input])):
            os.set_blocking(descriptor, False)
        self._resume_reading()

    def _open_terminal(self, theirs: contextlib.ExitStack) -> list[int]:
        ours, terminal = os.openpty()
        theirs.callback(os.close, terminal)
        self._outputs[ours], self._input = STDOUT, os.dup(ours)
        return [terminal] * 3

    def _open_pipes(self, theirs: contextlib.ExitStack) -> list[int]:
        streams = [subprocess.DEVNULL] * 3
        if self._options.stdin:
            streams[0], self._input = os.pipe()
            theirs.callback(os.close, streams[0])
        for channel, wanted in ((STDOUT, self._options.stdout), (STDERR, self._options.stderr)):
            if wanted:
                ours, streams[channel] = os.pipe()
                theirs.callback(os.close, streams[channel])
                self._outputs[ours] = channel
        return streams

    def _resume_reading(self) -> None:
        for descriptor in self._outputs:
            self._loop.add_reader(descriptor, self._receive, descriptor)

    def _receive(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:  # how a terminal ends
            data = b""
        if data:
            self._chunks.append((self._outputs[descriptor], data))
        else:
            del self._outputs[descriptor]
        if not data or len(self._chunks) >= QUEUED_CHUNKS:
            self._loop.remove_reader(descriptor)
        if not data:
            os.close(descriptor)
        self._readable.set()

    async def read(self) -> tuple[int, bytes] | None:
        while not self._chunks and self._outputs:
            self._readable.clear()
            self._resume_reading()
            await self._readable.wait()
        return self._chunks.popleft() if self._chunks else None

    async def write(self, data: bytes) -> None:
        async with self._writing:
            while data and (descriptor := self._input) is not None:
                try:
                    data = data[os.write(descriptor, data) :]
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(descriptor, self._has_room, descriptor)
                    await self._writable.wait()
                except OSError:
                    self._close_input()

    def _has_room(self, descriptor: int) -> None:
        self._loop.remove_writer(descriptor)
        self._writable.set()

    async def close_stdin(self) -> None:
        if self._options.tty:
            await self.write(_END_OF_INPUT)
        else:
            self._close_input()

    async def resize(self, width: int, height: int) -> None:
        if self._options.tty and self._input is not None:
            size = struct.pack("HHHH", height & 0xFFFF, width & 0xFFFF, 0, 0)
            fcntl.ioctl(self._input, termios.TIOCSWINSZ, size)

    async def wait(self) -> int:
        await self._ended.wait()
        return self._exit_code

    async def close(self) -> None:
        self.kill()
        self._close_streams()

    def processes(self) -> list[psutil.Process]:
        """All that run under the shim."""
        with contextlib.suppress(psutil.Error):
            if self in self._alive:
                return psutil.Process(self._shim.pid).children(recursive=True)
        return []

    def send_signal(self, number: int) -> None:
        """For the command alone, as a container runtime sends it."""
        if self not in self._alive:
            return
        try:
            process = psutil.Process(self._shim.pid)
            for _ in range(self._wrappers + 1):  # the eldest, since orphans join the same parent
                process = min(process.children(), key=lambda each: (each.create_time(), each.pid))
            process.send_signal(number)
        except (psutil.Error, ValueError):  # it has not begun, or has just ended
            self.kill()

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def reap(self) -> None:
        """Blocks until the shim has exited, so it must be doing that, or have been told to."""
        if self in self._alive:
            del self._alive[self]
            self._loop.remove_reader(self._lifeline.fileno())
            self._lifeline.close()
            code = self._shim.wait()
            self._exit_code = code if code >= 0 else 128 - code
            self._close_input()
            if code < 0:  # the shim itself was killed, so a stray process may hold the pipes open for ever
                self._close_streams()
            self._ended.set()

    def _close_input(self) -> None:
        if (descriptor := self._input) is not None:
            self._input = None
            self._has_room(descriptor)
            os.close(descriptor)

    def _close_streams(self) -> None:
        self._close_input()
        while self._outputs:
            descriptor, _ = self._outputs.popitem()
            self._loop.remove_reader(descriptor)
            os.close(descriptor)
        self._readable.set()
