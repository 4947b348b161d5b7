"""Finds what makes a change unsafe."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kubette.api.objects import (
    Obj,
    annotations_of,
    condition_of,
    controller_of,
    dig,
    key_of,
    labels_of,
    name_of,
    uid_of,
)
from kubette.api.pods import is_active, node_name_of
from kubette.api.resources import NODES, PODS
from kubette.controllers.nodes.taints import is_down
from kubette.planner.dumps.dump import is_tied_to_node
from kubette.planner.dumps.fields import SAFE_TO_EVICT
from kubette.planner.dumps.notes import counted, some
from kubette.planner.report import Cause, Hit
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.outcomes import PodResult
from kubette.planner.simulation.workloads import Workload

_ROLE = "node-role.kubernetes.io/"
CONTROL_PLANE_LABELS = {f"{_ROLE}{role}" for role in ("control-plane", "master", "controlplane", "etcd")}


class Harm:
    """`results` leaves out the pods that were pending before, and `touched` are the change's workloads."""

    def __init__(self, simulation: Simulation, results: Sequence[PodResult], touched: Sequence[Workload]) -> None:
        self._simulation, self._workloads, self._results = simulation, simulation.workloads, results
        self._causes: dict[str, dict[tuple[str, str], Hit]] = {}
        self.sentences: list[str] = []  # of the summary
        self._stuck_pods()
        self._control_plane()
        self._outages(touched)
        self._failed_jobs(touched)
        self._losses()
        self._hanging_drains()
        self._stalls(touched)

    def causes(self) -> Iterator[Cause]:
        for text, hits in self._causes.items():
            ordered = sorted(hits.values(), key=lambda hit: (-hit["pods"], hit["namespace"], hit["workload"]))
            yield {"verdict": "unsafe", "text": text, "remedy": "", "workloads": ordered}

    def _hit(self, text: str, namespace: str, workload: str, pods: int, detail: str = "") -> None:
        blank = Hit(namespace=namespace, workload=workload, pods=0, detail=detail)
        self._causes.setdefault(text, {}).setdefault((namespace, workload), blank)["pods"] += pods

    def _hit_pod(self, text: str, pod: Obj, detail: str = "") -> None:
        self._hit(text, key_of(pod)[0], self._workloads.label_of(pod), 1, detail)

    def _stuck_pods(self) -> None:
        clauses = []
        for outcome, words in (("blocked", "cannot be evicted"), ("pending", "would be left pending")):
            stuck = [result for result in self._results if result.outcome == outcome]
            clauses += [f"{counted(len(stuck), 'pod')} {words}"] if stuck else []
            for result in stuck:
                self._hit_pod(result.cause, result.pod, result.detail)
        self.sentences += [f"{', and '.join(clauses)}."] if clauses else []

    def _outages(self, touched: Iterable[Workload]) -> None:
        count = 0
        for each in touched:
            wanted = self._workloads.wanted(each)
            if each.kind == "Job" or not wanted or not each.ready_before or each.lowest:
                continue
            if max(wanted, self._workloads.wanted_before(each)) > 1:
                count += 1
                self._hit("No replica is ready at some point", each.namespace, each.label, each.ready_before)
            elif each.ready:
                text = "They have a single replica, which is down while it is replaced"
                self._simulation.notes.add(text, f"{each.namespace}/{each.label}")
        self.sentences += [f"{counted(count, 'workload')} would have no ready replica."] if count else []

    def _failed_jobs(self, touched: Iterable[Workload]) -> None:
        count = 0
        for each in touched:
            job = self._workloads.current(each) if each.kind == "Job" else None
            if job and (why := _failure_of(job)) and why != (each.old and _failure_of(each.old)):
                count += 1
                self._hit("The Job fails", each.namespace, each.label, each.active_before, why)
        self.sentences += [f"{counted(count, 'Job')} would fail."] if count else []

    def _losses(self) -> None:
        simulation, count = self._simulation, 0
        for pod, outcome, *_ in self._results:
            if outcome not in ("lost", "evicted", "preempted") or is_tied_to_node(pod) or not is_active(pod):
                continue
            if uid_of(pod) in simulation.stranded:
                self._hit_pod("It tolerates an unreachable node for ever, so nothing replaces it", pod)
            elif controller_of(pod) is None and not self._is_expendable(pod):
                self._hit_pod("It has no controller, so nothing replaces it", pod, f"{outcome} on {node_name_of(pod)}")
            else:
                continue
            count += 1
        self.sentences += [f"{counted(count, 'pod')} would be lost for good."] if count else []

    def _is_expendable(self, pod: Obj) -> bool:
        return node_name_of(pod) in self._simulation.shrunk and annotations_of(pod).get(SAFE_TO_EVICT) == "true"

    def _hanging_drains(self) -> None:
        for pod, why in self._simulation.never_leaving.values():
            self._hit_pod(f"The drain never ends, since {why}", pod, f"on {node_name_of(pod)}")
        self.sentences += ["The drain would never end."] if self._simulation.never_leaving else []

    def _stalls(self, touched: Iterable[Workload]) -> None:
        """Whatever else keeps a workload from what its spec asks."""
        explained, count = {key for hits in self._causes.values() for key in hits}, 0
        for each in touched:
            current = self._workloads.current(each)
            if (each.namespace, each.label) in explained or not (wanted := self._workloads.wanted(each)):
                continue
            lacking = wanted - each.active - max(self._workloads.wanted_before(each) - each.active_before, 0)
            is_new_spec = current and (each.old is None or each.old["spec"] != current["spec"])
            if current and is_new_spec and (outdated := _outdated_pods(current)):
                self._hit("The rollout never ends", each.namespace, each.label, outdated)
            elif lacking > 0 and (each.kind != "Job" or _is_running(current)):
                self._hit("Its controller does not make the pods that it lacks", each.namespace, each.label, lacking)
            else:
                continue
            count += 1
        self.sentences += [f"{counted(count, 'workload')} would never reach its spec."] if count == 1 else []
        self.sentences += [f"{count:,} workloads would never reach their specs."] if count > 1 else []

    def _control_plane(self) -> None:
        dump, states = self._simulation.dump, self._simulation.node_states
        if not (lost := {name for name, state in states.items() if state in ("failed", "deleted")}):
            return
        servers, members = control_plane_nodes(dump.all(NODES), dump[PODS].values())
        up = {name_of(node) for node in dump.all(NODES) if not is_down(node)}
        if servers & up and servers & up <= lost:
            text = f"The last control-plane node is lost: {some(sorted(servers & up))}"
        elif len(members & up - lost) <= len(members) // 2 < len(members & up):
            text = f"etcd loses its quorum with {some(sorted(members & lost))}"
        else:
            return
        self._causes[text] = {}
        self.sentences.append("The control plane would be lost, and then nothing would be rescheduled.")


def control_plane_nodes(nodes: Iterable[Obj], pods: Iterable[Obj]) -> tuple[set[str], set[str]]:
    """The nodes that run an API server, and those that run etcd."""
    servers, members = set(), set()
    for node in nodes:
        roles = CONTROL_PLANE_LABELS.intersection(labels_of(node))
        if roles - {f"{_ROLE}etcd"}:
            servers.add(name_of(node))
        if f"{_ROLE}etcd" in roles:
            members.add(name_of(node))
    for pod in pods:
        if pod["metadata"]["namespace"] == "kube-system" and is_tied_to_node(pod):
            component = labels_of(pod).get("component")
            if component in ("kube-apiserver", "etcd"):
                (members if component == "etcd" else servers).add(node_name_of(pod))
    return servers, members


def _failure_of(job: Obj) -> str:
    for kind in ("Failed", "FailureTarget"):
        if (condition := condition_of(job, kind)) and condition["status"] == "True":
            return str(condition.get("reason", kind))
    return f"the indexes {indexes} have failed for good" if (indexes := job["status"].get("failedIndexes")) else ""


def _is_running(job: Obj | None) -> bool:
    """Whether it should still have the pods that it had."""
    if job is None or job["spec"].get("suspend") or _failure_of(job):
        return False
    spec, status = job["spec"], job["status"]
    left = spec["completions"] - status.get("succeeded", 0) if "completions" in spec else spec["parallelism"]
    return bool(
        status.get("active", 0) < min(spec["parallelism"], left)
        and ("completions" in spec or not status.get("succeeded"))
    )


def _outdated_pods(workload: Obj) -> int:
    """Those that a rollout should have replaced."""
    kind, spec, status = workload["kind"], workload["spec"], workload["status"]
    if kind == "Deployment" and not spec.get("paused"):
        return int(max(spec["replicas"], status.get("replicas", 0)) - status.get("updatedReplicas", 0))
    if dig(spec, "updateStrategy", "type") != "RollingUpdate":
        return 0
    if kind == "DaemonSet":
        return int(status["desiredNumberScheduled"] - status.get("updatedNumberScheduled", 0))
    held_back = dig(spec, "updateStrategy", "rollingUpdate", "partition") or 0
    return int(max(status["replicas"] - held_back - status.get("updatedReplicas", 0), 0))
