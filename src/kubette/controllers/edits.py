"""Writes that several controllers make, and the values in them. Each write holds only for the object that was read."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from kubette.api.client import Client
from kubette.api.errors import NotFound
from kubette.api.objects import EMPTY, Obj, condition_of, dig, finalizers_of, key_of, uid_of, with_condition
from kubette.api.resource import Resource
from kubette.api.times import timestamp
from kubette.api.types import Pod
from kubette.tasks import Scope

T = TypeVar("T", bound=Obj)
V = TypeVar("V")
AT_ONCE = 64


async def patch_seen(client: Client, resource: Resource[T], obj: Obj, patch: Obj, subresource: str = "") -> T:
    """A merge patch of this very version. A newer one gives `Conflict`."""
    metadata = {**patch.get("metadata", EMPTY), "resourceVersion": obj["metadata"]["resourceVersion"]}
    return await client.patch(resource, *key_of(obj), {**patch, "metadata": metadata}, subresource=subresource)


async def delete_seen(client: Client, resource: Resource[Any], obj: Obj, **options: Any) -> None:
    """Delete this very version, unless it is gone. A newer one gives `Conflict`."""
    await delete_same(client, resource, obj, resource_version=obj["metadata"]["resourceVersion"], **options)


async def delete_same(client: Client, resource: Resource[Any], obj: Obj, **options: Any) -> None:
    """Delete any version of this object, unless it is gone. A namesake gives `Conflict`."""
    with suppress(NotFound):
        await client.delete(resource, *key_of(obj), uid=uid_of(obj), **options)


async def add_finalizer(client: Client, resource: Resource[T], obj: T, finalizer: str) -> T:
    if finalizer in (finalizers := finalizers_of(obj)):
        return obj
    return await patch_seen(client, resource, obj, {"metadata": {"finalizers": [*finalizers, finalizer]}})


async def remove_finalizer(client: Client, resource: Resource[Any], obj: Obj, finalizer: str) -> None:
    if finalizer in (finalizers := finalizers_of(obj)):
        kept = [name for name in finalizers if name != finalizer]
        with suppress(NotFound):
            await patch_seen(client, resource, obj, {"metadata": {"finalizers": kept or None}})


def conditions_with(obj: Obj, condition: Obj, now: float) -> Sequence[Obj]:
    return with_condition(dig(obj, "status", "conditions"), condition, timestamp(now))


def disruption_status(pod: Pod, reason: str, message: str, now: float) -> Obj:
    """A patch of the pod's status that says why it is about to be deleted. Empty if it says so already."""
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
    if condition.items() <= (condition_of(pod, "DisruptionTarget") or EMPTY).items():
        return EMPTY
    observed = {"observedGeneration": generation} if (generation := pod["metadata"].get("generation")) else {}
    return {"conditions": conditions_with(pod, condition | observed, now)}


async def for_each(scope: Scope, items: Sequence[V], call: Callable[[V], Awaitable[object]]) -> None:
    """Make the calls, many at a time, and then raise the first failure. An object that is gone is no failure."""
    pending, failures = iter(items), []

    async def work() -> None:
        for item in pending:
            try:
                await call(item)
            except NotFound:
                pass
            except Exception as error:
                failures.append(error)

    await scope.gather([work() for _ in range(min(len(items), AT_ONCE))], scope.name)
    if failures:
        raise failures[0]


def present(**fields: Any) -> dict[str, Any]:
    """Without zero and empty values, as the server stores optional fields."""
    return {key: value for key, value in fields.items() if value}


def scaled(amount: int | str, total: int, *, round_up: bool) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int):
        return amount
    hundredths = int(amount.removesuffix("%")) * total
    return -(-hundredths // 100) if round_up else hundredths // 100
