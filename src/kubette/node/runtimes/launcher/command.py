"""A command that the helper runs, with its pipes or its terminal. It is a `Session`."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import struct
import termios
from collections import deque
from pathlib import Path
from typing import Any, Self

from kubette.api.streams import STDERR, STDOUT, StreamOptions
from kubette.node.runtimes import cri
from kubette.node.runtimes.helper import linux
from kubette.node.runtimes.launcher.helper import Channel, HelperError

CHUNK_BYTES = 64 << 10
QUEUED_CHUNKS = 4  # beyond this the command has to wait for its reader
DRAIN_SECONDS = 2.0  # how long a process that the command left behind may keep its output open in silence
_END_OF_INPUT = b"\x04"


class RunningCommand:
    def __init__(self, options: StreamOptions) -> None:
        self._loop, self._options = asyncio.get_running_loop(), options
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._readable, self._writable, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._outputs: dict[int, int] = {}  # the channel of each descriptor
        self._input: int | None = None
        self._lifeline: socket.socket | None = None
        self._exit_code = 128 + signal.SIGKILL  # if the helper itself is killed, it reports nothing
        self.oom_killed = False
        self.pid: int | None = None  # as kubette sees it, while it runs in a pid namespace

    @classmethod
    async def start(
        cls, channel: Channel, verb: str, options: StreamOptions, *, own_devices: bool = True, **arguments: Any
    ) -> Self:
        """Raises `StartError`, `ContainerWaiting` or OSError."""
        self = cls(options)
        try:
            with contextlib.ExitStack() as theirs:
                streams = self._open_streams(theirs, own_devices)
                self._lifeline, far_end = socket.socketpair()
                theirs.enter_context(far_end)
                reply = await channel.call(verb, [*streams, far_end.fileno()], **arguments)
            if own_devices:
                self._take(*reply.fds)
        except BaseException as error:
            self._hang_up()
            self._close_streams()
            if isinstance(error, HelperError) and error.kind == "start":
                raise cri.StartError(str(error)) from None
            if isinstance(error, HelperError) and error.kind == "config":
                raise cri.ContainerWaiting("CreateContainerConfigError", str(error)) from None
            raise
        self._loop.add_reader(self._lifeline.fileno(), self._note_exit)
        for descriptor in (*self._outputs, *([] if self._input is None else [self._input])):
            os.set_blocking(descriptor, False)
        self._resume_reading()
        return self

    def _open_streams(self, theirs: contextlib.ExitStack, own_devices: bool) -> list[int]:
        if self._options.tty and not own_devices:
            master, terminal = os.openpty()
            theirs.callback(os.close, terminal)
            self._use_terminal(master)
            return [terminal] * 3
        streams = [theirs.enter_context(linux.closing(os.open(os.devnull, os.O_RDWR)))] * 3
        if self._options.tty:
            return streams
        if self._options.stdin:
            streams[0], self._input = _pipe()
            theirs.callback(os.close, streams[0])
        for channel, wanted in ((STDOUT, self._options.stdout), (STDERR, self._options.stderr)):
            if wanted:
                ours, streams[channel] = _pipe()
                theirs.callback(os.close, streams[channel])
                self._outputs[ours] = channel
        return streams

    def _take(self, pidfd: int, master: int | None = None) -> None:
        with linux.closing(pidfd):
            if master is not None:
                self._use_terminal(master)
            found = re.search(r"^Pid:\s+(\d+)", Path(f"/proc/self/fdinfo/{pidfd}").read_text(), re.MULTILINE)
            self.pid = int(found[1]) if found else None

    def _use_terminal(self, master: int) -> None:
        self._outputs[master] = STDOUT
        self._input = os.dup(master)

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
            try:
                async with asyncio.timeout(DRAIN_SECONDS if self.ended else None):
                    await self._readable.wait()
            except TimeoutError:
                if not self._chunks:
                    self._close_streams()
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

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    async def wait(self) -> int:
        await self._ended.wait()
        return self._exit_code

    async def close(self) -> None:
        self.kill()
        self._close_streams()

    def send_signal(self, number: int) -> None:
        """For the command alone, as a container runtime sends it."""
        if self._lifeline:
            with contextlib.suppress(OSError):
                self._lifeline.send(bytes([number]), socket.MSG_DONTWAIT)

    def kill(self) -> None:
        """With its process group."""
        if self._lifeline:
            with contextlib.suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)

    def abandon(self) -> None:
        """Frees everything now, without waiting to hear of its end."""
        self._end()
        self._close_streams()

    def _note_exit(self) -> None:
        assert self._lifeline
        with contextlib.suppress(OSError, ValueError):
            report = json.loads(self._lifeline.recv(4096))
            self._exit_code, self.oom_killed = report["code"], report["oom_killed"]
        self._end()

    def _end(self) -> None:
        self._hang_up()
        self._close_input()
        self.pid = None
        self._ended.set()
        self._readable.set()

    def _hang_up(self) -> None:
        self.kill()
        if lifeline := self._lifeline:
            self._lifeline = None
            self._loop.remove_reader(lifeline.fileno())
            lifeline.close()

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


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    with contextlib.suppress(OSError):  # macOS refuses
        os.fchmod(ends[0], 0o666)  # or /dev/stdout could not be opened by a user other than its owner
    return ends
