"""A network namespace that the helper made. It lasts while it is held here, or has a socket or a process."""

from __future__ import annotations

import errno
import os
from socket import AF_INET, SOCK_STREAM
from socket import socket as Socket
from typing import Self

from kubette.node.runtimes.launcher.helper import Helper


class NetworkNamespace:
    """A socket stays in the namespace where it was made, so kubette asks for blank ones, and binds or connects them."""

    def __init__(self, helper: Helper, fd: int) -> None:
        self._helper, self.fd = helper, fd

    @classmethod
    async def create(cls, helper: Helper) -> Self:
        """With only its loopback, which is up. Any user may listen on a low port in it, and ping."""
        return cls(helper, (await helper.call("new_network")).fds[0])

    async def socket(self, family: int = AF_INET, kind: int = SOCK_STREAM, protocol: int = 0) -> Socket:
        """Blank and non-blocking."""
        held = self.duplicate()  # since it may be closed while the call waits for its turn
        try:
            reply = await self._helper.call("socket", [held.fd], family=family, kind=kind, protocol=protocol)
        finally:
            held.close()
        return _non_blocking(reply.fds[0])

    def socket_blocking(self, family: int = AF_INET, kind: int = SOCK_STREAM, protocol: int = 0) -> Socket:
        """The same, for a caller that cannot wait in the loop."""
        reply = self._helper.call_blocking("socket", [self._open_fd()], family=family, kind=kind, protocol=protocol)
        return _non_blocking(reply.fds[0])

    def duplicate(self) -> NetworkNamespace:
        return NetworkNamespace(self._helper, os.dup(self._open_fd()))

    def _open_fd(self) -> int:
        if self.fd < 0:
            raise OSError(errno.ENETDOWN, os.strerror(errno.ENETDOWN))
        return self.fd

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)


def _non_blocking(fd: int) -> Socket:
    made = Socket(fileno=fd)
    made.setblocking(False)
    return made
