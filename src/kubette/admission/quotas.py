"""Charges a write to the namespace's ResourceQuotas, by compare-and-swap on their status."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Iterable, Mapping

from kubette.api import quantities, quota
from kubette.api.client import Client
from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import EMPTY, Obj, name_of
from kubette.api.quantities import nanos
from kubette.api.resources import RESOURCE_QUOTAS
from kubette.registry.admission import Attributes, Plugin
from kubette.registry.reader import Reader

_MUST_BE_STATED = {f"{side}{name}" for side in ("", "requests.", "limits.") for name in ("cpu", "memory")}
# Besides creates, only these can use more of a quota.
_CHARGED_UPDATES = {("pods", ""), ("pods", "resize"), ("services", ""), ("persistentvolumeclaims", "")}


class ResourceQuota(Plugin):
    needs = "resourcequotas"
    operations = ("CREATE", "UPDATE")

    def __init__(self, reader: Reader, loopback: Client) -> None:
        super().__init__(reader)
        self._client = loopback
        # One lock for each namespace, so that a burst of writes does not conflict on the same quota.
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def validate(self, attributes: Attributes) -> None:
        request = attributes.request
        if not self.reader.in_namespace("resourcequotas", request.namespace):
            return
        target = attributes.resource.qualified_name, request.subresource
        if target in _CHARGED_UPDATES if attributes.old else not request.subresource:
            async with self._turns.setdefault(request.namespace, asyncio.Lock()):
                await self._charge(attributes)

    async def _charge(self, attributes: Attributes) -> None:
        charged: set[str] = set()
        while True:
            quotas = self.reader.in_namespace("resourcequotas", attributes.namespace)
            uncharged = [quotas[name] for name in sorted(quotas) if name not in charged]
            now = attributes.context.clock()
            updates = [(each, used) for each in uncharged if (used := _used_after(attributes, each, now))]
            try:
                for each, used in () if attributes.context.dry_run else updates:
                    await self._client.update_status(RESOURCE_QUOTAS, each, {**each["status"], "used": used})
                    charged.add(name_of(each))
                return
            except (Conflict, NotFound):
                continue


def _used_after(attributes: Attributes, resource_quota: Obj, now: float) -> quota.Usage | None:
    """None if the write leaves this quota as it is. Raises a 403 if it does not fit."""
    resource, name = attributes.resource, name_of(resource_quota)
    hard, used = (resource_quota["status"].get(key, EMPTY) for key in ("hard", "used"))
    limited = sorted(quota.quota_names_for(resource, hard))
    if not limited or not quota.in_scope(resource_quota, resource, attributes.object):
        return None
    replaces = attributes.old is not None and quota.in_scope(resource_quota, resource, attributes.old)
    if resource.plural == "pods":
        if replaces and not attributes.request.subresource:
            return None
        if unstated := _unstated(attributes.object["spec"], limited):
            raise attributes.forbidden(f"failed quota: {name}: must specify {unstated}")
    if any(each not in used for each in limited):
        raise attributes.forbidden(f"status unknown for quota: {name}, resources: {','.join(limited)}")
    before = quota.usage_of(resource, attributes.old, now) if replaces else EMPTY
    after = quota.usage_of(resource, attributes.object, now)
    changes = {each: quantities.add(after[each], before.get(each, "0"), sign=-1) for each in limited if each in after}
    requested = {each: amount for each, amount in changes.items() if nanos(amount) > 0}
    total = quota.add_usage(dict(used), requested)
    if over := [each for each in requested if nanos(total[each]) > nanos(hard[each])]:
        figures = f"requested: {_shown(requested, over)}, used: {_shown(used, over)}, limited: {_shown(hard, over)}"
        raise attributes.forbidden(f"exceeded quota: {name}, {figures}")
    return total if requested else None


def _unstated(spec: Obj, limited: Iterable[str]) -> str:
    """Which containers leave out a CPU or memory figure that the quota limits."""
    if any(spec.get("resources", EMPTY).values()):
        return ""
    complaints = []
    for name in filter(_MUST_BE_STATED.__contains__, limited):
        side, _, resource = name.rpartition(".")
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        if silent := [
            each["name"] for each in containers if resource not in each["resources"].get(side or "requests", ())
        ]:
            complaints.append(f"{name} for: {','.join(sorted(silent))}")
    return "; ".join(complaints)


def _shown(amounts: Mapping[str, str], names: Iterable[str]) -> str:
    return ",".join(f"{name}={amounts[name]}" for name in names)
