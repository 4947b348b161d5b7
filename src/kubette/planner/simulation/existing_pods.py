"""Keeps a dump's pods where they are until a change gives a reason to move them.

A dump catches rollouts and evictions half done. Its controllers would finish them, which nobody asked about.
"""

from __future__ import annotations

import contextlib
from typing import Any

from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import Obj, controller_of, dig, is_terminating, key_of, labels_of, namespace_of, uid_of
from kubette.api.pods import is_finished, node_name_of
from kubette.api.requests import Reply, Request
from kubette.api.resources import NODES, PODS, REPLICA_SETS
from kubette.cluster.wiring.identity import OWN_USERS
from kubette.controllers.nodes.taints import taints_of
from kubette.planner.dumps.dump import Dump, workload_resource
from kubette.planner.dumps.notes import Notes
from kubette.registry.registry import Dispatch, Registry
from kubette.store import Change

_CONTROLLERS, _KUBELET = OWN_USERS["controllers"][0], OWN_USERS["node"][0]
_MARKING_FIRST = ("/taint-eviction", "/podgc")  # these write a pod's status only to remove it


class ExistingPodGuard:
    """An interceptor that refuses the writes that would move such a pod."""

    def __init__(self, dump: Dump, registry: Registry, notes: Notes) -> None:
        self._dump, self._registry, self._cache, self._notes = dump, registry, registry.store.cache, notes
        self._pods = dump[PODS]
        self._disturbed: set[str] = set()  # the UIDs of controllers that have lost a pod
        self._cache.observe(PODS.qualified_name, self._pod_changed)
        registry.interceptors.append(self)

    def _pod_changed(self, change: Change) -> None:
        pod = change.object
        if change.type == "DELETED" or is_terminating(pod):
            dumped = self._pods.get(change.key)
            if dumped and not is_finished(dumped) and not is_terminating(dumped) and (owner := controller_of(pod)):
                self._disturbed.add(owner["uid"])

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if request.plural == "replicasets" and request.user.name == _CONTROLLERS and self._shrinks_unasked(request):
            self._notes.add(
                "Kept as dumped, although a rollout was about to shrink them", f"{request.namespace}/{request.name}"
            )
            raise _kept()
        if request.plural != "pods" or request.group or request.verb in ("get", "list", "watch"):
            return await proceed(request)
        dumped = self._pods.get(key := (request.namespace, request.name))
        if not dumped or not (pod := self._cache.get("pods", *key)) or uid_of(pod) != uid_of(dumped):
            return await proceed(request)
        removes = request.verb == "delete" or request.subresource == "eviction"
        if request.user.name == _KUBELET:
            if is_terminating(dumped) and not self._has_reason(dumped):
                raise _kept()
        elif request.user.name == _CONTROLLERS:
            ends = removes or request.user_agent.endswith(_MARKING_FIRST)
            if ends and not is_finished(pod) and not self._has_reason(dumped):
                text = "Kept as dumped, although the cluster was about to remove them"
                self._notes.add(text, "/".join(key))
                raise _kept()
        elif removes and is_terminating(dumped):
            reply = await proceed(request)
            await self.finish(pod)
            return reply
        return await proceed(request)

    def _shrinks_unasked(self, request: Request) -> bool:
        """Its pods would stay, and its Deployment would start more than it may have at once."""
        if request.verb not in ("update", "patch") or request.subresource:
            return False
        dumped, wanted = (
            self._dump[REPLICA_SETS].get((request.namespace, request.name)),
            dig(request.body, "spec", "replicas"),
        )
        if dumped is None or wanted is None or wanted >= dumped["spec"]["replicas"]:
            return False
        return uid_of(dumped) not in self._disturbed and not self._is_changed(dumped)

    async def finish(self, pod: Obj) -> None:
        """Let a pod that was terminating in the dump go."""
        with contextlib.suppress(NotFound):
            await self._registry.loopback.delete(PODS, *key_of(pod), grace_seconds=0)

    def _has_reason(self, pod: Obj) -> bool:
        namespace = self._cache.get("namespaces", "", namespace_of(pod))
        if namespace is None or is_terminating(namespace):
            return True
        name = node_name_of(pod)
        if _eviction_inputs(self._dump[NODES].get(("", name))) != _eviction_inputs(self._cache.get("nodes", "", name)):
            return True
        if (reference := controller_of(pod)) and reference["uid"] in self._disturbed and not is_terminating(pod):
            return True
        return self._is_changed(pod)

    def _is_changed(self, dumped: Obj) -> bool:
        """Whether a workload above the object is new or gone, or the topmost has another spec."""
        current = self._cache.get(_collection_of(dumped), *key_of(dumped))
        if current is None or uid_of(current) != uid_of(dumped) or controller_of(current) != controller_of(dumped):
            return True
        if dumped["kind"] != "Pod" and is_terminating(current) != is_terminating(dumped):
            return True
        if owner := self._dump.controller(dumped):
            return self._is_changed(owner)
        if dumped["kind"] == "Pod":  # an owner of another kind, such as a custom one, may have been deleted
            owners = dumped["metadata"].get("ownerReferences", ())
            return any(self._is_gone(dumped, each) for each in owners)
        return bool(current["spec"] != dumped["spec"])

    def _is_gone(self, pod: Obj, reference: Obj) -> bool:
        if reference["uid"] in self._dump.absent_owners:
            return False
        kinds = (each for each in self._dump if each.kind == reference["kind"])
        places = ((each.qualified_name, namespace_of(pod) if each.namespaced else "") for each in kinds)
        return not any(self._cache.get(*place, reference["name"]) for place in places)


def _collection_of(obj: Obj) -> str:
    return (workload_resource(obj) or PODS).qualified_name


def _eviction_inputs(node: Any) -> Any:
    """What can make a node unfit for a pod that runs on it."""
    return node and (labels_of(node), [taint for taint in taints_of(node) if taint["effect"] == "NoExecute"])


def _kept() -> ApiError:
    return ApiError(403, "Forbidden", "it is kept as the dump has it until its workload or node is changed")
