"""The devices that ResourceSlices publish, as each node sees them, and which of them are in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubette.api.objects import name_of
from kubette.api.types import AllocationResult, Device, ResourceSlice, ResourceSliceSpec
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.terms import any_matches, node_terms

SEVERAL_NODES = ""  # in place of a node's name, for a slice with allNodes or a nodeSelector


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class PublishedDevice:
    __slots__ = ("id", "selected_by", "slice", "spec")

    def __init__(self, slice_spec: ResourceSliceSpec, spec: Device) -> None:
        self.id = DeviceId(slice_spec["driver"], slice_spec["pool"]["name"], spec["name"])
        self.slice, self.spec = slice_spec, spec
        self.selected_by: dict[str, bool | str] = {}  # by CEL expression: its result, or the text of its error

    def attribute(self, qualified_name: str) -> Hashable | None:
        """With its type, since 1 and true do not match. A name without a domain is in the driver's."""
        attributes = self.spec.get("attributes", {})
        domain, _, name = qualified_name.partition("/")
        found = attributes.get(qualified_name) or (attributes.get(name) if domain == self.id.driver else None)
        return tuple(found.items()) if found else None


@dataclass(frozen=True, eq=False)
class Pool:
    """The newest generation of a pool, as far as one node reaches it."""

    driver: str
    name: str
    devices: Sequence[PublishedDevice]
    is_complete: bool
    duplicate: str  # a device name that is given twice, which makes the pool invalid


Pools = tuple[Pool, ...]


class _Slice:
    def __init__(self, obj: ResourceSlice) -> None:
        self.name, self.spec = name_of(obj), obj["spec"]
        self.pool = self.spec["driver"], self.spec["pool"]["name"]
        self.generation = self.spec["pool"].get("generation", 0)
        self.devices = [PublishedDevice(self.spec, device) for device in self.spec.get("devices", ())]
        self._terms = node_terms(self.spec["nodeSelector"]) if "nodeSelector" in self.spec else None

    def reaches(self, node: NodeInfo) -> bool:
        if self._terms is None:
            return self.spec.get("allNodes", False)
        return any_matches(self._terms, node.name, node.labels)


class Inventory:
    """A change to one node's devices outdates that node in the cache. Any other change raises `version`."""

    def __init__(self, cache: Cache) -> None:
        self.version = 0
        self.in_use: Counter[DeviceId] = Counter()
        self._cache = cache
        self._slices: dict[str, dict[str, _Slice]] = {}  # by node, then by name
        self._nodes_of_pool: dict[tuple[str, str], Counter[str]] = {}
        self._views: dict[str, tuple[Mapping[str, str], Pools]] = {}  # by node, with the labels it had
        self._shared_views: dict[tuple[_Slice, ...], Pools] = {}  # of the nodes that have no slice of their own

    def add_slice(self, obj: ResourceSlice) -> None:
        added, node_name = _Slice(obj), obj["spec"].get("nodeName", SEVERAL_NODES)
        self._slices.setdefault(node_name, {})[added.name] = added
        self._nodes_of_pool.setdefault(added.pool, Counter())[node_name] += 1
        self._slices_changed(node_name)

    def remove_slice(self, obj: ResourceSlice) -> None:
        node_name = obj["spec"].get("nodeName", SEVERAL_NODES)
        removed = self._slices[node_name].pop(name_of(obj))
        if not self._slices[node_name]:
            del self._slices[node_name]
        self._nodes_of_pool[removed.pool] -= Counter([node_name])
        if not self._nodes_of_pool[removed.pool]:
            del self._nodes_of_pool[removed.pool]
        self._slices_changed(node_name)

    def take(self, allocation: AllocationResult) -> None:
        for device in _exclusive_devices(allocation):
            self.in_use[device] += 1
            if self.in_use[device] == 1:
                self._use_changed(device)

    def release(self, allocation: AllocationResult) -> bool:
        """True if some device is free again."""
        freed = False
        for device in _exclusive_devices(allocation):
            self.in_use[device] -= 1
            if not self.in_use[device]:
                del self.in_use[device]
                self._use_changed(device)
                freed = True
        return freed

    def pools_of(self, node: NodeInfo) -> Pools:
        labels, pools = self._views.get(node.name, (None, ()))
        if labels != node.labels:
            shared = tuple(each for each in self._slices.get(SEVERAL_NODES, {}).values() if each.reaches(node))
            if own := self._slices.get(node.name):
                pools = _pools([*own.values(), *shared])
            else:
                pools = self._shared_views[shared] = self._shared_views.get(shared) or _pools(shared)
            if len(self._views) > 2 * len(self._cache.rows):  # those of deleted nodes pile up
                self._views.clear()
            self._views[node.name] = node.labels, pools
        return pools

    def _slices_changed(self, node_name: str) -> None:
        if node_name == SEVERAL_NODES:
            self._views.clear()
            self._shared_views.clear()
        self._views.pop(node_name, None)
        self._outdate(node_name)

    def _use_changed(self, device: DeviceId) -> None:
        for node_name in self._nodes_of_pool.get((device.driver, device.pool), ()):
            self._outdate(node_name)

    def _outdate(self, node_name: str) -> None:
        if node_name == SEVERAL_NODES:
            self.version += 1
        elif node := self._cache.nodes.get(node_name):
            self._cache.touch(node)


def _exclusive_devices(allocation: AllocationResult) -> list[DeviceId]:
    results = allocation.get("devices", {}).get("results", ())
    return [DeviceId(each["driver"], each["pool"], each["device"]) for each in results if not each.get("adminAccess")]


def _pools(slices: Iterable[_Slice]) -> Pools:
    """In the order of their names, where upstream's order is random."""
    by_pool: dict[tuple[str, str], list[_Slice]] = {}
    for each in sorted(slices, key=lambda each: (each.pool, -each.generation, each.name)):
        newest = by_pool.setdefault(each.pool, [])
        if not newest or newest[0].generation == each.generation:
            newest.append(each)
    pools = []
    for (driver, name), newest in by_pool.items():
        devices = [device for each in newest for device in each.devices]
        counts = Counter(device.id.name for device in devices)
        duplicate = next((name for name, count in counts.items() if count > 1), "")
        is_complete = len(newest) == newest[0].spec["pool"]["resourceSliceCount"]
        pools.append(Pool(driver, name, devices, is_complete, duplicate))
    return tuple(pools)
