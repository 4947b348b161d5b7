"""The pods that belong with a pod: those that its Services and its controller select."""

from __future__ import annotations

import functools

from kubette.api.memo import by_identity
from kubette.api.objects import Key, Obj, controller_of, key_of
from kubette.api.resources import REPLICA_SETS, REPLICATION_CONTROLLERS, SERVICES, STATEFUL_SETS
from kubette.api.selectors import Selector
from kubette.api.types import Service
from kubette.client.informer import Informer, Informers
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.selector_index import SelectorIndex

_EVERYTHING = Selector()
_parsed = by_identity(Selector.from_spec)


class DefaultSelectors:
    def __init__(self, informers: Informers) -> None:
        self._owners: dict[tuple[str, str], Informer[Obj]] = {
            (resource.api_version, resource.kind): informers[resource]
            for resource in (REPLICA_SETS, STATEFUL_SETS, REPLICATION_CONTROLLERS)
        }
        self._services = informers[SERVICES]
        self._index: SelectorIndex[Key] = SelectorIndex()
        self._services.subscribe(self._on_service)

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        if old is not None:
            self._index.discard(key_of(old))
        if new is not None and (labels := new["spec"].get("selector")):
            self._index.add(key_of(new), [key_of(new)[0]], Selector.from_labels(labels))

    def selector(self, pod: PodInfo) -> Selector | None:
        labels: dict[str, str] = {}
        for key in self._index.candidates(pod.namespace, pod.labels):
            wanted = self._services.objects[key]["spec"]["selector"]
            if wanted.items() <= pod.labels.items():
                labels |= wanted
        of_owner = _EVERYTHING
        reference = controller_of(pod.obj)
        owners = self._owners.get((reference["apiVersion"], reference["kind"])) if reference else None
        if reference and owners and (owner := owners.get(pod.namespace, reference["name"])):
            if reference["kind"] == REPLICATION_CONTROLLERS.kind:
                labels |= owner["spec"].get("selector", {})
            else:
                of_owner = _parsed(owner["spec"]["selector"])
        if labels:
            return with_labels(of_owner, tuple(labels.items()))
        return of_owner if of_owner.requirements else None


@functools.lru_cache(maxsize=1024)
def with_labels(selector: Selector, labels: tuple[tuple[str, str], ...]) -> Selector:
    if selector.nothing:
        return selector
    return Selector.of(dict.fromkeys(selector.requirements + Selector.from_labels(dict(labels)).requirements))
