"""TCP from the pod network to the outside. There is no route to the machine, so kubette dials on each pod's behalf.

Whatever the hub cannot route arrives in the outside namespace, whose kernel drops it. kubette sees each SYN there and
dials its destination from the machine. If that fails it answers with a reset, so the pod's `connect` fails as it would
anywhere. If it succeeds, it sends the SYN again from within the namespace, where a rule leads it to a listener, and
joins the two connections.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import socket
import struct
from collections.abc import Callable
from typing import NamedTuple

from kubette.api.streams import Pipe
from kubette.node.network import expressions as nft
from kubette.node.network.endpoints import Target
from kubette.node.network.hub import OUTSIDE, NetworkNamespace, bound_socket, open_netlink
from kubette.node.network.netlink import NETFILTER
from kubette.node.network.nftables import DNAT, OUTPUT, Hook, Table
from kubette.node.network.relay import relay
from kubette.tasks import Scope

DIAL_SECONDS = 130.0  # about as long as Linux goes on sending a SYN
HANDSHAKE_SECONDS = 30.0
MAX_DIALS = 512  # under way at once; a further SYN waits until its sender repeats it
_LISTENER_PORT = 15001
_ETHERTYPE_IPV4, _SO_ATTACH_FILTER, _SO_ORIGINAL_DST = 0x0800, 26, 80
_SYN, _RST, _ACK = 0x02, 0x04, 0x10
_CHECKSUM = slice(16, 18)  # in a TCP header

# A classic BPF program. Each instruction is an operation, how far to skip if true and if false, and an operand.
_ONLY_SYNS = (
    (0x30, 0, 0, 9),  # load the IP protocol
    (0x15, 0, 5, socket.IPPROTO_TCP),
    (0xB1, 0, 0, 0),  # note the IP header's length
    (0x50, 0, 0, 13),  # load the TCP flags
    (0x54, 0, 0, _SYN | _RST | _ACK),  # mask
    (0x15, 0, 1, _SYN),
    (0x06, 0, 0, 0xFFFF),  # pass
    (0x06, 0, 0, 0),  # drop
)


class Flow(NamedTuple):
    source: Target
    destination: Target


class Syn(NamedTuple):
    flow: Flow
    segment: bytes

    @classmethod
    def parse(cls, packet: bytes) -> Syn | None:
        """From an IP packet that has passed the filter."""
        segment = packet[4 * (packet[0] & 0xF) :]
        if len(segment) < 20:
            return None
        source, destination = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20])
        source_port, port = struct.unpack_from("!HH", segment)
        return cls(Flow((source, source_port), (destination, port)), segment)

    def again(self) -> bytes:
        return _packet(self.flow.source[0], self.flow.destination[0], self.segment)

    def reset(self) -> bytes:
        (source, source_port), (destination, port) = self.flow
        acknowledged = (int.from_bytes(self.segment[4:8]) + 1) & 0xFFFFFFFF
        segment = struct.pack("!HHIIBB6x", port, source_port, 0, acknowledged, 5 << 4, _RST | _ACK)
        return _packet(destination, source, segment)


def _packet(source: str, destination: str, segment: bytes) -> bytes:
    """The kernel completes the IP header. A veth leaves TCP's checksum unfinished, so that is made anew."""
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    tcp = bytearray(segment)
    tcp[_CHECKSUM] = bytes(2)
    summed = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(tcp)) + tcp + bytes(len(tcp) % 2)
    tcp[_CHECKSUM] = (-int.from_bytes(summed) % 0xFFFF).to_bytes(2)  # the ones' complement of the 16-bit sum
    return struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + addresses + tcp


class Egress:
    def __init__(self, scope: Scope, route: Callable[[Target], Target | None]) -> None:
        """`route` gives what to dial from the machine for a destination, or None to refuse it."""
        self._scope, self._route = scope, route
        self._dialling: dict[Flow, asyncio.Future[Pipe]] = {}  # until the pod's side has been accepted

    async def start(self, outside: NetworkNamespace, stack: contextlib.ExitStack) -> None:
        # Closing this socket straight after a commit would wait for the kernel's clean-up.
        table = Table(stack.enter_context(contextlib.closing(await open_netlink(outside, NETFILTER))))
        sent_again = nft.equals(nft.PROTOCOL, socket.IPPROTO_TCP) + nft.differs(nft.SOURCE, OUTSIDE)
        table.add_base_chain("dnat-output", Hook(OUTPUT, DNAT, "nat"), sent_again + nft.dnat(OUTSIDE, _LISTENER_PORT))
        table.commit()
        listener = await bound_socket(outside, socket.SOCK_STREAM, OUTSIDE, _LISTENER_PORT)
        stack.callback((await asyncio.start_server(self._accepted, sock=listener, backlog=MAX_DIALS)).close)
        self._raw = stack.enter_context(await outside.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW))
        self._raw.setblocking(False)
        protocol = socket.htons(_ETHERTYPE_IPV4)
        self._syns = stack.enter_context(await outside.socket(socket.AF_PACKET, socket.SOCK_DGRAM, protocol))
        self._syns.setblocking(False)
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _ONLY_SYNS))
        reference = struct.pack("HP", len(_ONLY_SYNS), ctypes.addressof(program))
        self._syns.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, reference)
        loop = asyncio.get_running_loop()
        loop.add_reader(self._syns, self._syn_arrived)
        stack.callback(loop.remove_reader, self._syns)

    def _syn_arrived(self) -> None:
        try:
            syn = Syn.parse(self._syns.recv(1 << 16))
        except BlockingIOError:
            return
        # What is addressed to the namespace itself needs no help. That includes each SYN that was sent again.
        if syn is None or syn.flow.destination[0] == OUTSIDE or syn.flow in self._dialling:
            return
        if (target := self._route(syn.flow.destination)) is None:
            self._send(syn.reset())
        elif len(self._dialling) < MAX_DIALS:
            self._dialling[syn.flow] = asyncio.get_running_loop().create_future()
            self._scope.spawn_outside(self._forward(syn, target), "forwarding a connection to the outside")

    def _send(self, packet: bytes) -> None:
        with contextlib.suppress(OSError):  # as if it were lost on the way
            self._raw.sendto(packet, (socket.inet_ntoa(packet[16:20]), 0))

    async def _forward(self, syn: Syn, target: Target) -> None:
        with contextlib.ExitStack() as stack:
            try:
                far = await asyncio.wait_for(asyncio.open_connection(*target), DIAL_SECONDS)
                stack.callback(far[1].close)
                self._send(syn.again())
                near = await asyncio.wait_for(self._dialling[syn.flow], HANDSHAKE_SECONDS)
            except OSError:
                self._send(syn.reset())
                return
            finally:
                del self._dialling[syn.flow]
            await relay(near, far)

    def _accepted(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):  # the pod has given up already
            original = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
            port, address = struct.unpack_from("!2xH4s", original)
            waiting = self._dialling.get(Flow(writer.get_extra_info("peername"), (socket.inet_ntoa(address), port)))
            if waiting and not waiting.done():
                waiting.set_result((reader, writer))
                return
        writer.close()
