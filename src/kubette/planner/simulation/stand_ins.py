"""What a real cluster has and a dump cannot bring: kubelets, storage provisioners, and the controllers it lacks.

They act in steps, whenever the scheduler and controllers have come to rest, as slower parts of a cluster would.
"""

from __future__ import annotations

from typing import cast

from kubette.api.objects import (
    EMPTY,
    Key,
    Obj,
    annotations_of,
    controller_of,
    dig,
    finalizers_of,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    revision_of,
    uid_of,
    with_metadata,
    with_value,
)
from kubette.api.pods import ZONE_LABEL, is_active, is_finished, node_name_of
from kubette.api.resources import PERSISTENT_VOLUMES, STORAGE_CLASSES
from kubette.api.times import timestamp
from kubette.api.types import Node, PersistentVolumeClaim, StorageClass
from kubette.api.volumes import storage_class_of
from kubette.cluster.wiring.parts import Parts
from kubette.controllers.nodes.taints import is_down
from kubette.controllers.storage import matching
from kubette.controllers.storage.provisioner import volume_for
from kubette.controllers.workloads.daemon_plan import pinned
from kubette.node.kubelet.admission import Ledger
from kubette.planner.dumps.dump import WORKLOAD_KINDS, Dump, is_daemon, is_tied_to_node
from kubette.planner.dumps.notes import Notes
from kubette.store import Change
from kubette.tasks import new_uid, random_suffix

_CLAIMS, _VOLUMES = "persistentvolumeclaims", "persistentvolumes"
_TRACKING = "batch.kubernetes.io/job-tracking"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class Kubelets:
    """A pod that is bound becomes ready, and one that is deleted stops. Pods of the dump keep their status."""

    def __init__(self, parts: Parts) -> None:
        self._store, self._scope = parts.store, parts.scope
        self._waiting: dict[Key, bool] = {}  # and whether the pod came past the scheduler
        self.refusals: dict[str, str] = {}  # by UID, of pods that are bound and do not start
        self._store.cache.observe("pods", self._changed)

    def _changed(self, change: Change) -> None:
        pod, old = change.object, change.previous
        if change.type == "DELETED":
            self._waiting.pop(change.key, None)
        elif node_name_of(pod) and (not old or not node_name_of(old) or is_terminating(pod) != is_terminating(old)):
            self._waiting[change.key] = old is None

    async def step(self) -> bool:
        waiting, self._waiting = self._waiting, {}
        cache, now = self._store.cache, timestamp(self._scope.now())
        conditions = [{"type": "Ready", "status": "True", "lastProbeTime": None, "lastTransitionTime": now}]
        running = {"phase": "Running", "startTime": now, "conditions": conditions}
        ledgers = self._ledgers() if any(waiting.values()) else {}
        for key, is_direct in waiting.items():
            if (pod := cache.get("pods", *key)) is None:
                continue
            node = cache.get("nodes", "", node_name_of(pod))
            if is_terminating(pod):
                await self.remove(pod)
            elif node is None or is_down(cast(Node, node)):
                self.refusals[uid_of(pod)] = (
                    f"it is bound to {node_name_of(pod)}, which is {'down' if node else 'absent'}"
                )
            elif is_direct and (refusal := (ledger := ledgers.setdefault(name_of(node), Ledger())).refusal(pod, node)):
                self.refusals[uid_of(pod)] = f"{name_of(node)} refuses it: {refusal[1]}"
            else:
                if is_direct:
                    ledger.hold(pod)
                await self._store.put("pods", {**pod, "status": running}, revision_of(pod))
        return bool(waiting)

    def _ledgers(self) -> dict[str, Ledger]:
        ledgers: dict[str, Ledger] = {}
        for pod in self._store.cache.list("pods"):
            if "startTime" in pod["status"] and node_name_of(pod) and not is_finished(pod):
                ledgers.setdefault(node_name_of(pod), Ledger()).hold(pod)
        return ledgers

    async def remove(self, pod: Obj) -> None:
        """Its containers have ended. A Job must see that; what other finalizers wait for is not here."""
        owner: Obj = controller_of(pod) or EMPTY
        has_job = self._store.cache.get("jobs.batch", namespace_of(pod), owner.get("name", ""))
        if not has_job or _TRACKING not in finalizers_of(pod):
            await self._store.remove("pods", pod)
            return
        now = timestamp(self._scope.now())
        ended = with_metadata(pod, deletionTimestamp=now, deletionGracePeriodSeconds=0, finalizers=[_TRACKING])
        others = [each for each in pod["status"].get("conditions", ()) if each["type"] != "Ready"]
        stopped = {"type": "Ready", "status": "False", "lastProbeTime": None, "lastTransitionTime": now}
        phase = pod["status"]["phase"] if is_finished(pod) else "Failed"
        status = {**pod["status"], "phase": phase, "conditions": [*others, stopped]}
        await self._store.put("pods", {**ended, "status": status}, revision_of(pod))


class AbsentControllers:
    """A pod whose controller the dump lacks is replaced by a copy of itself."""

    def __init__(self, parts: Parts, dump: Dump, notes: Notes) -> None:
        self._store, self._scope, self._notes = parts.store, parts.scope, notes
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
        """Follows the kubelets' step, so that a pod that keeps its name finds it free."""
        leaving, self._leaving = self._leaving, {}
        cache = self._store.cache
        for pod in leaving.values():
            namespace = cache.get("namespaces", "", namespace_of(pod))
            has_home = not is_daemon(pod) or cache.get("nodes", "", node_name_of(pod))
            if namespace and not is_terminating(namespace) and has_home:
                await self._replace(pod)
        return bool(leaving)

    async def _replace(self, pod: Obj) -> None:
        owner: Obj = controller_of(pod) or EMPTY
        namespace, name = key_of(pod)
        keeps_name = owner["kind"] == "StatefulSet" or (
            (owner["apiVersion"], owner["kind"]) not in WORKLOAD_KINDS and "generateName" not in pod["metadata"]
        )
        while not keeps_name or self._store.cache.get("pods", namespace, name):
            name, keeps_name = f"{owner['name'][:57]}-{random_suffix(self._random)}", True
        born = {"uid": new_uid(self._random), "creationTimestamp": timestamp(self._scope.now())}
        await self._store.put("pods", unplaced(with_metadata(pod, name=name, finalizers=None, **born)), 0)
        text = "Assumed to replace a pod with a copy of it, since the dump lacks them"
        self._notes.add(text, f"{owner['kind']} {namespace}/{owner['name']}")


def unplaced(pod: Obj) -> Obj:
    """As it was before it had a node."""
    spec = pinned(pod["spec"], node_name_of(pod)) if is_daemon(pod) and node_name_of(pod) else pod["spec"]
    return {**pod, "spec": with_value(spec, ("nodeName",), None), "status": {"phase": "Pending"}}


class Provisioners:
    """Every class provisions at once, in the zone of the node that was chosen for the claim."""

    def __init__(self, parts: Parts, notes: Notes) -> None:
        self._store, self._client, self._notes = parts.store, parts.client, notes
        self._asked: dict[Key, None] = {}
        self._store.cache.observe(_CLAIMS, self._changed)

    def _changed(self, change: Change) -> None:
        # A claim that waited for its provisioner in the dump goes on waiting.
        if change.type != "DELETED" and _request_of(change.object) != _request_of(change.previous):
            self._asked[change.key] = None

    async def step(self) -> bool:
        asked, self._asked = self._asked, {}
        cache = self._store.cache
        for key in asked:
            claim = cache.get(_CLAIMS, *key)
            driver, node_name = _request_of(claim)
            if not claim or driver in ("", _NO_PROVISIONER):
                continue
            kind = cast("StorageClass | None", cache.get(STORAGE_CLASSES.qualified_name, "", storage_class_of(claim)))
            if kind is None or (matching.waits_for_consumer(kind) and not node_name):
                continue
            volume = with_metadata(
                volume_for(cast(PersistentVolumeClaim, claim), kind), annotations=None, finalizers=None
            )
            volume = with_value(volume, ("spec", "csi", "driver"), driver)
            if (node := cache.get("nodes", "", node_name)) and (zone := labels_of(node).get(ZONE_LABEL)):
                term = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
                volume = with_value(volume, ("spec", "nodeAffinity", "required", "nodeSelectorTerms"), [term])
            if not cache.get(_VOLUMES, "", name_of(volume)):
                await self._client.create(PERSISTENT_VOLUMES, volume)
                self._notes.add("Assumed to provision every new volume, in its pod's zone", name_of(kind))
        return bool(asked)


def _request_of(claim: Obj | None) -> tuple[str, str]:
    """The provisioner that is asked for a volume, and the node that the volume must reach."""
    if claim is None or claim["spec"].get("volumeName"):
        return "", ""
    annotations = annotations_of(claim)
    return annotations.get(matching.PROVISIONER, ""), annotations.get(matching.SELECTED_NODE, "")
