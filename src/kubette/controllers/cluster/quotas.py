"""Keeps each ResourceQuota's `status.used` true.

Admission raises the usage before it stores an object, so for a moment the usage is above what any list shows. A count
that lowered it then would let two requests take the same room. So a new object never lowers the usage. It is lowered
only by an audit, which runs when something is freed or some time after the last charge, and which lists live objects.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kubette.api import quantities
from kubette.api.objects import EMPTY, Key, Obj, dig, is_terminating, key_of, namespace_of, uid_of
from kubette.api.quota import Usage, add_usage, in_scope, raise_usage, released_at, resource_name_for, usage_of
from kubette.api.resource import Resource
from kubette.api.resources import PODS, RESOURCE_QUOTAS
from kubette.api.types import ResourceQuota
from kubette.client.informer import Informer
from kubette.controllers.base import Context, Controller, UpdateBatcher

AUDIT_SECONDS = 30  # after a charge, by when its object is stored or never will be
Charge = tuple[tuple[str, str], ...]


class _Counted(NamedTuple):
    obj: Obj
    charge: Charge
    until: float  # when the charge changes although the object does not


def total_of(charges: Iterable[Charge]) -> Usage:
    total: Usage = {}
    for charge, count in Counter(charges).items():
        amounts = ((name, quantities.parse(text)) for name, text in charge)
        add_usage(total, {name: quantities.render(each.nanos * count, each.format) for name, each in amounts})
    return total


def _exceeds(usage: Mapping[str, str], other: Mapping[str, str]) -> bool:
    return any(quantities.parse(usage[name]).nanos > quantities.parse(other.get(name, "0")).nanos for name in usage)


def _by_resource(quota: ResourceQuota) -> list[tuple[str, str]]:
    return [(namespace_of(quota), resource_name_for(name)) for name in dig(quota, "spec", "hard") or ()]


class ResourceQuotaController(Controller):
    component = "resourcequota-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._discovery, self._discovering = context.discovery, False
        self._followed: dict[Resource[Any], Informer[Any]] = {}
        self._charges: dict[Key, dict[str, _Counted]] = {}  # by quota and UID
        self._audits: dict[Key, float] = {}  # from when each quota may be lowered
        self._written: dict[Key, Obj] = {}
        self._batcher = UpdateBatcher(self.scope, self.queue)
        self.quotas = self.watch(RESOURCE_QUOTAS, self._quota_changed)

    def _quota_changed(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        if not self._discovering:
            self._discovering = True
            self._discovery.subscribe(self._resources_changed)
        if old and new and old.get("spec") == new.get("spec"):
            key = key_of(new)
            if dig(new, "status", "hard") != dig(new, "spec", "hard"):
                self.queue.add(key)
            elif new.get("status") != self._written.pop(key, None):
                self._audit(key, AUDIT_SECONDS)
        elif quota := new or old:
            self._charges.pop(key_of(quota), None)
            self._audit(key_of(quota))

    def _resources_changed(self) -> None:
        for key in self.quotas.objects:
            self.queue.add(key)

    def _audit(self, key: Key, seconds: float = 0) -> None:
        now = self.scope.now()
        if self._audits.get(key, now + 1) > now:  # each new charge postpones an audit that is not due yet
            self._audits[key] = now + seconds
        if seconds:
            self.queue.add_after(key, seconds)
        else:
            self._batcher.add(key)

    def _object_changed(self, resource: Resource[Any], old: Obj | None, new: Obj | None) -> None:
        obj = new or old or EMPTY
        for quota in self.quotas.index(_by_resource)[namespace_of(obj), resource.qualified_name]:
            before, after = (dict(self._charge(quota, resource, each)) if each else {} for each in (old, new))
            if _exceeds(before, after) or (old and new is None):
                self._audit(key_of(quota))
            elif before != after:
                self._batcher.add(key_of(quota))
            if new and resource == PODS and "pods" in after and is_terminating(new) and released_at(new) < math.inf:
                self.scope.call_at(released_at(new) + 1, functools.partial(self._audit, key_of(quota)))

    def _charge(self, quota: ResourceQuota, resource: Resource[Any], obj: Obj) -> Charge:
        return tuple(usage_of(resource, obj, self.scope.now()).items()) if in_scope(quota, resource, obj) else ()

    async def reconcile(self, key: Key) -> None:
        if (quota := self.quotas.get(*key)) is None:
            for table in (self._charges, self._audits, self._written):
                table.pop(key, None)
            self._batcher.reconciling(key, 0)
            return
        if not self._discovery.by_name:
            return  # until the first discovery
        hard, now = dig(quota, "spec", "hard") or {}, self.scope.now()
        counted = {
            name: resource for name in hard if (resource := self._discovery.by_name.get(resource_name_for(name)))
        }
        counted = {name: resource for name, resource in counted.items() if resource.namespaced}
        due = self._audits.get(key, now + 1) <= now
        if due:
            del self._audits[key]
        elif key in self._audits:
            self.queue.add_after(key, self._audits[key] - now)
        try:
            used = await self._used(quota, counted, may_lower=due)
            status = {name: value for name, value in (("hard", hard), ("used", used)) if value}
            if status != quota.get("status", EMPTY):
                self._written[key] = status
                await self.client.update_status(RESOURCE_QUOTAS, quota, status)
        except Exception:
            if due:
                self._audits[key] = now
            raise

    async def _used(self, quota: ResourceQuota, counted: Mapping[str, Resource[Any]], *, may_lower: bool) -> Usage:
        recorded = (dig(quota, "status", "used") or EMPTY).items()
        used = {name: amount for name, amount in recorded if name in (dig(quota, "spec", "hard") or ())}
        informers = [self._follow(resource) for resource in dict.fromkeys(counted.values())]
        # Only what may be behind is read live: a first count, and one that would free quota.
        actual = self._count(quota, counted, {each.resource: each.list(namespace_of(quota)) for each in informers})
        if not counted.keys() <= used.keys() or (may_lower and _exceeds(used, used | actual)):
            lists = {each.resource: await self.client.list(each.resource, namespace_of(quota)) for each in informers}
            actual = self._count(quota, counted, lists)
            return used | actual if may_lower else raise_usage(used, actual)
        if _exceeds(actual, used):
            self._audit(key_of(quota), AUDIT_SECONDS)  # the cache may still hold what is gone
        return raise_usage(used, actual)

    def _count(
        self, quota: ResourceQuota, names: Iterable[str], objects: Mapping[Resource[Any], Iterable[Obj]]
    ) -> Usage:
        key, now = key_of(quota), self.scope.now()
        known, charges = self._charges.get(key, {}), {}
        for resource, instances in objects.items():
            for obj in instances:
                entry = known.get(uid := uid_of(obj))
                if entry is None or entry.obj is not obj or now > entry.until:
                    release = released_at(obj)
                    entry = _Counted(obj, self._charge(quota, resource, obj), release if release >= now else math.inf)
                charges[uid] = entry
        self._charges[key] = charges
        self._batcher.reconciling(key, len(charges))
        total = total_of(entry.charge for entry in charges.values())
        return {name: total.get(name, "0") for name in names}

    def _follow(self, resource: Resource[Any]) -> Informer[Any]:
        if self._followed.get(resource) is not (informer := self.informers[resource]):
            self._followed[resource] = informer
            informer.subscribe(functools.partial(self._object_changed, resource))
        return informer
