"""What a DRA driver would publish for a simulated node: a DeviceClass, and ResourceSlices with the node's devices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import AlreadyExists, InputError
from kubette.api.objects import Obj, controller_reference, name_of, with_metadata
from kubette.api.resources import DEVICE_CLASSES, RESOURCE_SLICES
from kubette.api.types import Node

Devices = Mapping[str, int | Sequence[Mapping[str, Any]]]  # by driver: a count, or each device's attributes
DEVICES_PER_SLICE, MAX_DEVICES = 128, 4096
_ATTRIBUTE_TYPES = {bool: "bool", int: "int", str: "string"}


async def publish_classes(client: Client, devices: Devices) -> None:
    """A class that exists is left as it is. Devices that are not valid are refused first, so that nothing is made."""
    for sample in _resource_slices(devices, "sample"):
        await client.create(RESOURCE_SLICES, sample, options={"dryRun": "All"})
    for driver in devices:
        selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
        with suppress(AlreadyExists):
            await client.create(DEVICE_CLASSES, _object("DeviceClass", {"name": driver}, {"selectors": [selector]}))


async def publish_slices(client: Client, devices: Devices, node: Node) -> None:
    """The node owns them, so they go when it does."""
    for each in _resource_slices(devices, name_of(node)):
        await client.create(RESOURCE_SLICES, with_metadata(each, ownerReferences=[controller_reference(node)]))


def _resource_slices(devices: Devices, node_name: str) -> Iterator[Obj]:
    """Each driver has one pool on the node."""
    if not isinstance(devices, Mapping):
        raise InputError(f'devices must map a driver to its devices, such as {{"gpu.example.com": 8}}, not {devices!r}')
    for driver, given in devices.items():
        listed = _devices(driver, given)
        starts = range(0, len(listed), DEVICES_PER_SLICE)
        pool = {"name": node_name, "generation": 1, "resourceSliceCount": len(starts)}
        for start in starts:
            some = listed[start : start + DEVICES_PER_SLICE]
            spec = {"driver": driver, "nodeName": node_name, "pool": pool, "devices": some}
            yield _object("ResourceSlice", {"generateName": f"{node_name}-{driver}-"}, spec)


def _devices(driver: str, given: object) -> list[Obj]:
    if isinstance(given, int) and 0 <= given <= MAX_DEVICES:
        given = [{}] * given
    if not (
        isinstance(given, list | tuple)
        and len(given) <= MAX_DEVICES
        and all(isinstance(each, Mapping) for each in given)
    ):
        raise InputError(f"the devices of {driver} must be a count up to {MAX_DEVICES}, or a list of their attributes")
    return [_device(f"{driver.partition('.')[0]}-{number}", each) for number, each in enumerate(given)]


def _device(name: str, given: Mapping[str, Any]) -> Obj:
    attributes = {key: _attribute(key, value) for key, value in given.items() if key != "capacity"}
    if not isinstance(amounts := given.get("capacity", {}), Mapping):
        raise InputError(f'a device\'s capacity must be a mapping, such as {{"memory": "80Gi"}}, not {amounts!r}')
    capacity = {key: {"value": str(amount)} for key, amount in amounts.items()}
    return {"name": name, "attributes": attributes, "capacity": capacity}


def _attribute(key: str, value: object) -> Obj:
    if isinstance(value, Mapping):  # already typed, as {"version": "1.2.0"} is
        return dict(value)
    if type(value) not in _ATTRIBUTE_TYPES:
        raise InputError(f"the device attribute {key} must be a string, an integer or a boolean, not {value!r}")
    return {_ATTRIBUTE_TYPES[type(value)]: value}


def _object(kind: str, metadata: Obj, spec: Obj) -> Obj:
    return {"apiVersion": RESOURCE_SLICES.api_version, "kind": kind, "metadata": metadata, "spec": spec}
