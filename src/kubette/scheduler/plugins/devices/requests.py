"""What a ResourceClaim asks for, as values that can key a cache, and the allocation that answers it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kubette.api.objects import Obj
from kubette.api.resource_claims import ClaimUnavailable
from kubette.api.types import (
    AllocationResult,
    DeviceAllocationConfiguration,
    DeviceClass,
    DeviceRequest,
    DeviceRequestAllocationResult,
    DeviceSelector,
    NodeSelector,
    NodeSelectorRequirement,
    ResourceClaim,
)
from kubette.scheduler.state.devices import PublishedDevice

ALL = -1
FindClass = Callable[[str], DeviceClass | None]


class Option(NamedTuple):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    name: str  # REQUEST or REQUEST/SUBREQUEST
    class_name: str
    class_selectors: tuple[str, ...]
    selectors: tuple[str, ...]
    wanted: int  # how many devices, or ALL
    admin_access: bool
    constraints: tuple[tuple[int, str], ...]  # the index and attribute of each matchAttribute that covers it

    @property
    def request_name(self) -> str:
        return self.name.partition("/")[0]


Request = tuple[Option, ...]  # in order of preference
Picks = Sequence[tuple[Option, PublishedDevice]]


def requests_of(claim: ResourceClaim, find_class: FindClass) -> tuple[Request, ...]:
    """Raises `ClaimUnavailable` if a class does not exist."""
    devices = claim["spec"].get("devices", {})

    def option(request_name: str, name: str, given: Obj) -> Option:
        class_name = given["deviceClassName"]
        if (device_class := find_class(class_name)) is None:
            raise ClaimUnavailable(f"request {name}: device class {class_name} does not exist")
        constraints = tuple(
            (index, constraint.get("matchAttribute", ""))
            for index, constraint in enumerate(devices.get("constraints", ()))
            if not constraint.get("requests") or {request_name, name} & set(constraint["requests"])
        )
        return Option(
            name,
            class_name,
            _expressions(device_class.get("spec", {}).get("selectors", ())),
            _expressions(given.get("selectors", ())),
            ALL if given.get("allocationMode") == "All" else given.get("count", 1),
            given.get("adminAccess", False),
            constraints,
        )

    def options(request: DeviceRequest) -> Request:
        name = request["name"]
        if "exactly" in request:
            return (option(name, name, request["exactly"]),)
        return tuple(option(name, f"{name}/{each['name']}", each) for each in request.get("firstAvailable", ()))

    return tuple(map(options, devices.get("requests", ())))


def _expressions(selectors: Sequence[DeviceSelector]) -> tuple[str, ...]:
    return tuple(selector["cel"]["expression"] for selector in selectors)


def allocation_for(claim: ResourceClaim, picks: Picks, find_class: FindClass) -> AllocationResult:
    """Empty lists in it are dropped when it is stored."""
    results = [_result(option, device) for option, device in picks]
    chosen: dict[str, Option] = {}
    for option, _ in picks:
        chosen.setdefault(option.request_name, option)
    config = list(_config(claim, list(chosen.values()), find_class))
    allocation: AllocationResult = {"devices": {"results": results, "config": config}}
    selector = _node_selector([device for _, device in picks])
    return {**allocation, "nodeSelector": selector} if selector else allocation


def _result(option: Option, device: PublishedDevice) -> DeviceRequestAllocationResult:
    driver, pool, name = device.id
    result: DeviceRequestAllocationResult = {"request": option.name, "driver": driver, "pool": pool, "device": name}
    return {**result, "adminAccess": True} if option.admin_access else result


def _config(
    claim: ResourceClaim, chosen: Sequence[Option], find_class: FindClass
) -> Iterator[DeviceAllocationConfiguration]:
    """First that of the chosen options' classes, then those of the claim's own that name a chosen option."""
    for class_name in dict.fromkeys(option.class_name for option in chosen):
        names = [option.name for option in chosen if option.class_name == class_name]
        for config in (find_class(class_name) or {}).get("spec", {}).get("config", ()):
            yield {"source": "FromClass", "requests": names, "opaque": config["opaque"]}
    for own in claim["spec"].get("devices", {}).get("config", ()):
        named = set(own.get("requests", ()))
        # Upstream repeats a configuration for each request that it names.
        times = sum(bool(named & {each.name, each.request_name}) for each in chosen) if named else 1
        for _ in range(times):
            yield {"source": "FromClaim", **own}


def _node_selector(devices: Sequence[PublishedDevice]) -> NodeSelector | None:
    """The nodes that reach all of the devices. None stands for every node."""
    if name := next((each.slice["nodeName"] for each in devices if "nodeName" in each.slice), None):
        return {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]}
    terms = [term for each in devices for term in each.slice.get("nodeSelector", {}).get("nodeSelectorTerms", ())]
    labels = _distinct([each for term in terms for each in term.get("matchExpressions", ())])
    fields = _distinct([each for term in terms for each in term.get("matchFields", ())])
    if not labels and not fields:
        return None
    return {"nodeSelectorTerms": [{"matchExpressions": labels, "matchFields": fields}]}


def _distinct(requirements: Sequence[NodeSelectorRequirement]) -> list[NodeSelectorRequirement]:
    first: dict[object, NodeSelectorRequirement] = {}
    for each in requirements:
        first.setdefault((each["key"], each["operator"], frozenset(each.get("values", ()))), each)
    return list(first.values())
