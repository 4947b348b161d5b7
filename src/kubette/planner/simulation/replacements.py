"""Replaces the pods whose controllers a dump lacks."""

from __future__ import annotations

from kubette.api.errors import ApiError
from kubette.api.objects import (
    EMPTY,
    Obj,
    controller_of,
    dig,
    is_terminating,
    key_of,
    namespace_of,
    uid_of,
    with_metadata,
)
from kubette.api.pods import is_active, node_name_of
from kubette.api.resources import PODS
from kubette.api.times import timestamp
from kubette.cluster.wiring.parts import Parts
from kubette.planner.dumps.dump import WORKLOAD_KINDS, Dump, is_daemon, is_tied_to_node, unplaced
from kubette.planner.dumps.fields import marked_as_pruned
from kubette.planner.simulation.outcomes import Outcomes, uncreated
from kubette.store import Change
from kubette.tasks import new_uid, random_suffix

_SET_BY_ADMISSION = ("priority", "preemptionPolicy", "overhead")


class AbsentControllers:
    """A pod whose controller the dump lacks is replaced by a copy of itself."""

    def __init__(self, parts: Parts, dump: Dump, outcomes: Outcomes) -> None:
        self._store, self._scope, self._notes, self._outcomes = parts.store, parts.scope, dump.notes, outcomes
        self._client, self._is_snapshot = parts.client, bool(dump.origin.snapshots)
        self._absent, self._random = dump.absent_owners, parts.scope.random("replacements")
        self._leaving: dict[str, Obj] = {}
        if self._absent:
            self._store.cache.observe("pods", self._changed)

    def _changed(self, change: Change) -> None:
        pod, old = change.object, change.previous
        leaves = change.type == "DELETED" or is_terminating(pod)
        if not leaves or old is None or not is_active(old):
            return
        if dig(controller_of(pod), "uid") in self._absent and (is_daemon(pod) or not is_tied_to_node(pod)):
            self._leaving[uid_of(pod)] = old

    async def step(self) -> bool:
        """Follows the node agent's step, so that a pod that keeps its name finds it free."""
        leaving, self._leaving = self._leaving, {}
        cache = self._store.cache
        for pod in leaving.values():
            namespace = cache.get("namespaces", "", namespace_of(pod))
            has_home = not is_daemon(pod) or cache.get("nodes", "", node_name_of(pod))
            if namespace and not is_terminating(namespace) and has_home:
                await self._replace(pod)
        return bool(leaving)

    async def _refusal_of(self, pod: Obj) -> str:
        """The copy is stored as it is, since admission has been at it once. But admission may refuse it by now."""
        spec = {key: value for key, value in pod["spec"].items() if key not in _SET_BY_ADMISSION}
        draft: Obj = with_metadata({**pod, "spec": spec}, ownerReferences=None, uid=None)
        if self._is_snapshot:
            draft = marked_as_pruned(draft)
        try:
            await self._client.create(PODS, draft, options={"dryRun": "All"})
        except ApiError as error:
            return error.message
        return ""

    async def _replace(self, pod: Obj) -> None:
        owner: Obj = controller_of(pod) or EMPTY
        namespace, name = key_of(pod)
        keeps_name = owner["kind"] == "StatefulSet" or (
            (owner["apiVersion"], owner["kind"]) not in WORKLOAD_KINDS and "generateName" not in pod["metadata"]
        )
        while not keeps_name or self._store.cache.get("pods", namespace, name):
            name, keeps_name = f"{owner['name'][:57]}-{random_suffix(self._random)}", True
        created = {"uid": new_uid(self._random), "creationTimestamp": timestamp(self._scope.now())}
        copy = unplaced(with_metadata(pod, name=name, finalizers=None, resourceVersion=None))
        if refusal := await self._refusal_of(copy):
            self._outcomes.uncreated.append(uncreated(with_metadata(copy, uid=None), refusal))
            return
        await self._store.put("pods", with_metadata(copy, **created), 0)
        text = "Assumed to replace a pod with a copy of it, since the dump lacks them"
        self._notes.add(text, f"{owner['kind']} {namespace}/{owner['name']}")
