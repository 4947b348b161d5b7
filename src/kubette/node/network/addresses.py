"""Pod IPs. They are unique among the pods that an agent sees, and nothing ever dials one."""

from __future__ import annotations

import functools
import ipaddress
import zlib

from kubette.api.objects import Obj, dig

_DEFAULT_RANGE = int(ipaddress.IPv4Address("10.244.0.0")), 12 << 16  # the first address, and how many
_STANDALONE_START, _STANDALONE_BLOCKS = int(ipaddress.IPv4Address("10.128.0.0")), 116 << 8


class PodAddresses:
    def __init__(self, standalone_node: str | None) -> None:
        self._owners: dict[str, str] = {}
        self._cursors: dict[tuple[int, int], int] = {}
        self._fallbacks = [_DEFAULT_RANGE]
        if standalone_node:
            # Such an agent sees only its own pods, so it keeps to a block that others are unlikely to have.
            block = zlib.crc32(standalone_node.encode()) % _STANDALONE_BLOCKS
            self._fallbacks.insert(0, (_STANDALONE_START + (block << 8), 256))

    def claim(self, address: str, uid: str) -> None:
        self._owners.setdefault(address, uid)

    def release(self, address: str, uid: str) -> None:
        if self._owners.get(address) == uid:
            del self._owners[address]

    def allocate(self, node: Obj, uid: str) -> str:
        """From the node's podCIDR while that lasts. A freed address is the last to be used again."""
        for first, size in (*_ranges_of(dig(node, "spec", "podCIDR") or ""), *self._fallbacks):
            cursor = self._cursors.get((first, size), 0)
            for step in range(1, size + 1):
                number = first + (cursor + step) % size
                address = f"{number >> 24}.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"
                if 1 < number & 255 < 255 and address not in self._owners:
                    self._cursors[first, size], self._owners[address] = number - first, uid
                    return address
        raise OverflowError("no pod address is left")


@functools.lru_cache(maxsize=8192)
def _ranges_of(cidr: str) -> tuple[tuple[int, int], ...]:
    try:
        network = ipaddress.IPv4Network(cidr, strict=False)
    except ValueError:
        return ()
    return ((int(network.network_address), network.num_addresses),)
