"""`cluster.partition`: what its two sides may be, and the object that heals it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from kubette.api.errors import InputError
from kubette.api.selectors import Selector, parse_labels
from kubette.cluster.api.bridge import LoopBridge

if TYPE_CHECKING:
    from kubette.node.network.members import Selection
    from kubette.node.network.pod_network import PodNetwork

Side = str | Mapping[str, str] | Sequence[str]


class Partition:
    """In force until it is healed. As a `with` block, it is healed at the end."""

    def __init__(
        self, bridge: LoopBridge, network: PodNetwork, sides: tuple[Side, Side], namespace: str, nodes: Container[str]
    ) -> None:
        self._bridge, self._network, self._sides = bridge, network, sides
        one, other = (_selection(side, namespace, nodes) for side in sides)
        network.partition(self, one, other)

    def heal(self) -> None:
        """Let traffic flow again. Raises `InputError` if a side never held a pod, since nothing was then tested."""
        for side, held in zip(self._sides, self._heal(), strict=True):
            if not held:
                raise InputError(f"the partition cut nothing: no pod with a network of its own matched {side!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.heal()
        else:
            self._heal()

    def _heal(self) -> tuple[bool, ...]:
        if self._bridge.loop.is_closed():
            return True, True
        return self._bridge.call(lambda: self._network.heal(self))


def _selection(side: Side, namespace: str, nodes: Container[str]) -> Selection:
    from kubette.node.network.members import Selection

    if isinstance(side, Mapping) and all(isinstance(value, str) for value in side.values()):
        return Selection(Selector.from_labels(side), namespace)
    if isinstance(side, str) and side.removeprefix("node/") not in nodes:
        try:
            return Selection(parse_labels(side), namespace)
        except ValueError as error:
            raise InputError(f"{side!r} is neither a node's name nor a label selector: {error}") from None
    names = [side] if isinstance(side, str) else side
    if not isinstance(names, Sequence) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"a side must be a label selector, a node's name or a list of nodes' names, not {side!r}")
    names = [name.removeprefix("node/") for name in names]
    if unknown := [name for name in names if name not in nodes]:
        raise InputError(f"there is no node named {unknown[0]!r}")
    return Selection(nodes=frozenset(names))
