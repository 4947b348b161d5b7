"""Gives each node that has no pod CIDR a /24 of its own in 10.128.0.0/9, starting at 10.244.0.0 as kind does."""

from __future__ import annotations

import ipaddress
from collections import Counter

from kubette.api.objects import Key, is_terminating, key_of
from kubette.api.resources import NODES
from kubette.api.types import Node
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import patch_seen

# A block is a /24, numbered by the first three bytes of its addresses.
BLOCKS = range(0x0A8000, 0x0B0000)
FIRST_BLOCK = 0x0AF400


def nth_pod_cidr(index: int) -> str | None:
    """What the nodes of a new cluster get, counted from 0."""
    return _cidr_of(_nth_block(index)) if index < len(BLOCKS) else None


def _nth_block(index: int) -> int:
    return BLOCKS[(FIRST_BLOCK - BLOCKS.start + index) % len(BLOCKS)]


def _cidr_of(block: int) -> str:
    return f"{ipaddress.IPv4Address(block << 8)}/24"


def _cidrs_of(node: Node | None) -> list[str]:
    return list(node["spec"].get("podCIDRs", ())) if node else []


def _blocks_in(cidrs: list[str]) -> list[int]:
    """Those that the CIDRs overlap, whoever chose them."""
    blocks: list[int] = []
    for text in cidrs:
        try:
            network = ipaddress.IPv4Network(text, strict=False)
        except ValueError:
            continue  # IPv6
        first, last = int(network[0]) >> 8, int(network[-1]) >> 8
        blocks += range(max(first, BLOCKS.start), min(last + 1, BLOCKS.stop))
    return blocks


class NodeIPAMController(Controller):
    component = "node-ipam-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._users: Counter[int] = Counter()  # of each block that is in use
        self._cursor = 0  # it goes round, so that a freed block is the last to be given again
        # A block is held until the cache shows the node's CIDR, since a write that failed may have been stored.
        self._reserved: dict[Key, int] = {}
        self._waiting: dict[Key, None] = {}  # for a block to be freed
        self.nodes = self.watch(NODES, self._node_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        key, before, after = key_of(new or old or {}), _cidrs_of(old), _cidrs_of(new)
        if new is None or before != after:
            self._users.update(_blocks_in(after))
            self._waiting.pop(key, None)
            if key in self._reserved:
                self._release(self._reserved.pop(key))
            for block in _blocks_in(before):
                self._release(block)
        if new and not after and key not in self._waiting:
            self.queue.add(key)

    def _release(self, block: int) -> None:
        self._users[block] -= 1
        if not self._users[block]:
            del self._users[block]
            if self._waiting:
                key = next(iter(self._waiting))
                del self._waiting[key]
                self.queue.add(key)

    def _reserve(self, key: Key) -> int | None:
        while key not in self._reserved and len(self._users) < len(BLOCKS):
            block = _nth_block(self._cursor)
            self._cursor += 1
            if block not in self._users:
                self._users[block], self._reserved[key] = 1, block
        return self._reserved.get(key)

    async def reconcile(self, key: Key) -> None:
        node = self.nodes.get(*key)
        if node is None or _cidrs_of(node) or is_terminating(node):
            return
        if (block := self._reserve(key)) is None:
            self._waiting[key] = None
            self.events.normal(node, "CIDRNotAvailable", f"Node {key[1]} status is now: CIDRNotAvailable")
            return
        cidr = _cidr_of(block)
        await patch_seen(self.client, NODES, node, {"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}})
