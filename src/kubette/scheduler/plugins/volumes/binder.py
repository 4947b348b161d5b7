"""Writes an attempt's choice of volumes, and waits until the volume controller or a provisioner has completed it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kubette.api.objects import Obj, annotations_of, key_of, name_of, revision_of, uid_of
from kubette.api.resources import NODES, PODS
from kubette.api.types import Node, PersistentVolume, PersistentVolumeClaim
from kubette.api.volumes import SELECTED_NODE, is_reserved_for
from kubette.client.informer import Informer
from kubette.scheduler.parts import Parts
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.plugins.volumes.assumed import AssumeCache
from kubette.scheduler.plugins.volumes.matching import Storage, is_bound, node_terms_of
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.terms import any_matches
from kubette.tasks import Signal


class Choice(NamedTuple):
    """As assumed: a volume with its claimRef, or else a claim with its selected node."""

    claim: PersistentVolumeClaim
    volume: PersistentVolume | None

    def change(self, storage: Storage) -> tuple[AssumeCache[Any], Obj]:
        return (storage.claims, self.claim) if self.volume is None else (storage.volumes, self.volume)


def _failure(why: str) -> PluginError:
    return PluginError(f'running PreBind plugin "VolumeBinding": binding volumes: {why}')


class Binder:
    def __init__(self, parts: Parts, storage: Storage, timeout: float) -> None:
        self._parts, self._storage, self._timeout = parts, storage, timeout
        self._pods, self._nodes = parts.informers[PODS], parts.informers[NODES]
        self._waiting: dict[str, dict[Signal, None]] = {}  # by the name of an object whose change may end the wait
        informers: list[Informer[Any]] = [self._pods, self._nodes, storage.claims.informer, storage.volumes.informer]
        for informer in informers:
            informer.subscribe(self._on_change)

    def _on_change(self, old: Obj | None, new: Obj | None) -> None:
        if self._waiting and (obj := new or old):
            for signal in self._waiting.get(name_of(obj), ()):
                signal.set()

    async def bind(self, pod: PodInfo, node_name: str, choices: Sequence[Choice]) -> None:
        written = [await self._write(choice) for choice in sorted(choices, key=lambda choice: choice.volume is None)]
        scope, changed = self._parts.scope, self._parts.scope.signal()
        names = {pod.name, node_name, *(name_of(obj) for choice in written for obj in choice if obj)}
        deadline = scope.call_later(self._timeout, changed.set, label=f"volumes of {pod}")
        try:
            while not self._is_complete(pod, node_name, written):
                if not deadline.pending:
                    raise _failure("context deadline exceeded")
                claims = (self._storage.claims.informer.objects[key_of(choice.claim)] for choice in written)
                names |= {claim["spec"].get("volumeName", "") for claim in claims}
                for name in names:
                    self._waiting.setdefault(name, {})[changed] = None
                changed.clear()
                await changed.wait()
        finally:
            deadline.cancel()
            for name in names:
                if (signals := self._waiting.get(name)) is not None:
                    signals.pop(changed, None)
                    if not signals:
                        del self._waiting[name]

    async def _write(self, choice: Choice) -> Choice:
        cache, assumed = choice.change(self._storage)
        written = await self._parts.client.update(cache.informer.resource, assumed)
        cache.confirm(assumed, written)
        return Choice(written, None) if choice.volume is None else Choice(choice.claim, written)

    def _is_complete(self, pod: PodInfo, node_name: str, choices: Sequence[Choice]) -> bool:
        """Raises if it never can be."""
        if (node := self._nodes.get("", node_name)) is None:
            raise _failure(f'failed to get node "{node_name}": node "{node_name}" not found')
        if (current := self._pods.get(pod.namespace, pod.name)) is None or uid_of(current) != pod.uid:
            raise _failure(f'pod does not exist any more: pod "{pod.name}" not found')
        done = [self._is_done(choice, node) for choice in choices]  # all of them, since any may raise
        return all(done)

    def _is_done(self, choice: Choice, node: Node) -> bool:
        storage, claim_name = self._storage, name_of(choice.claim)
        cache, written = choice.change(storage)
        seen, claim = cache.informer.get(*key_of(written)), storage.claims.informer.get(*key_of(choice.claim))
        if seen is None or claim is None:
            raise _failure(f'"{name_of(written) if seen is None else claim_name}" was deleted')
        if self._predates(seen, written):
            return False
        if choice.volume is not None and not is_reserved_for(seen, claim):
            raise _failure(f'ClaimRef got reset for pv "{name_of(seen)}"')
        if choice.volume is None and annotations_of(claim).get(SELECTED_NODE) != name_of(node):
            raise _failure(f'provisioning failed for PVC "{claim_name}"')
        if not (volume := storage.volumes.informer.get("", claim["spec"].get("volumeName", ""))):
            return False
        if not any_matches(node_terms_of(volume), name_of(node), node["metadata"].get("labels", {})):
            raise _failure(f'pv "{name_of(volume)}" node affinity doesn\'t match node "{name_of(node)}"')
        return is_bound(claim)

    def _predates(self, seen: Obj, written: Obj) -> bool:
        """Whether the cached copy is older than our own write, and so cannot show its result."""
        return revision_of(seen) < revision_of(written)
