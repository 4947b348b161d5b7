"""DaemonSets: one pod on every node that suits the template."""

from __future__ import annotations

from dataclasses import dataclass, field

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, annotations_of, dig, is_terminating, key_of, key_text, labels_of, name_of
from kubette.api.resources import DAEMON_SETS, NODES
from kubette.api.types import DaemonSet, Node, Pod, PodSpec
from kubette.controllers.base import Context
from kubette.controllers.edits import present
from kubette.controllers.nodes.taints import taints_of
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.daemon_plan import (
    Actions,
    Eligibility,
    Plan,
    eligibility_of,
    pinned,
    target_node,
    with_tolerations,
)
from kubette.controllers.workloads.history import REVISION_LABEL, Revisions
from kubette.controllers.workloads.owned_pods import CountedPods
from kubette.controllers.workloads.pods import phase_of, pod_from

GENERATION_ANNOTATION, GENERATION_LABEL = "deprecated.daemonset.template.generation", "pod-template-generation"
FIRST_BACKOFF, LAST_BACKOFF = 1.0, 900.0


@dataclass
class _NodeState:
    """What is known of the nodes for one pod spec. Node events keep it up to date, so no sync walks the nodes."""

    spec: PodSpec
    eligibility: dict[str, Eligibility] = field(default_factory=dict)
    backoffs: dict[str, tuple[float, float]] = field(default_factory=dict)  # by node: last deletion, and the wait
    changed: dict[str, None] = field(default_factory=dict)  # the nodes that changed since the last sync

    def note(self, name: str, node: Node | None) -> bool:
        before, after = self.eligibility.get(name), eligibility_of(self.spec, node) if node else None
        if after:
            self.eligibility[name] = after
        else:
            self.eligibility.pop(name, None)
            self.backoffs.pop(name, None)
        return before != after


class DaemonSetController(Workload[DaemonSet]):
    component = "daemonset-controller"
    resource = DAEMON_SETS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._states: dict[Key, _NodeState] = {}
        self.pods: CountedPods[Plan] = CountedPods(self)
        self.revisions = Revisions(self, REVISION_LABEL, max_prefix=242)
        self.nodes = self.watch(NODES, self._node_changed)

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._states.pop(key, None)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and labels_of(old) == labels_of(new) and taints_of(old) == taints_of(new):
            return
        if node := new or old:
            for key, state in self._states.items():
                if state.note(name_of(node), new) or not (old and new):
                    state.changed[name_of(node)] = None
                    self.queue.add(key)

    def _state_of(self, owner: DaemonSet) -> _NodeState:
        spec, state = with_tolerations(owner["spec"]["template"]["spec"]), self._states.get(key_of(owner))
        if state is None or state.spec != spec:
            state = self._states[key_of(owner)] = _NodeState(spec)
            for node in self.nodes.list():
                state.note(name_of(node), node)
        return state

    def _exists(self, node_name: str) -> bool:
        return ("", node_name) in self.nodes.objects

    async def sync(self, owner: DaemonSet) -> None:
        if is_terminating(owner):
            return
        old, latest = await self.revisions.history(owner)
        state = self._state_of(owner)
        hashes = [labels_of(each).get(REVISION_LABEL, name_of(each)) for each in latest]
        generation = annotations_of(owner).get(GENERATION_ANNOTATION)

        def is_updated(pod: Pod) -> bool:
            labels = labels_of(pod)
            return labels.get(REVISION_LABEL) in hashes or labels.get(GENERATION_LABEL, "") == generation

        basis = owner["metadata"].get("generation"), hashes, generation
        plan = await self.pods.refresh(owner, basis, lambda: Plan(owner, state.eligibility, self._exists, is_updated))
        plan.changed_nodes |= state.changed
        state.changed = {}
        actions = plan.decide()
        kept = present(
            observedGeneration=owner["metadata"].get("generation"),
            collisionCount=dig(owner, "status", "collisionCount"),
            conditions=dig(owner, "status", "conditions"),
        )
        status = plan.counts() | kept
        actions.delete += [pod for pod in plan.ended() if self._may_replace(owner, pod, state)]
        error = await self._carry_out(owner, actions, state, {REVISION_LABEL: hashes[-1], GENERATION_LABEL: generation})
        await self.write_status(owner, status)
        self.wake_at(key_of(owner), plan.availability.next_change)
        if error:
            raise error
        unused = [each for each in old if not plan.revisions[labels_of(each).get(REVISION_LABEL)]]
        await self.revisions.trim(owner, unused, in_use=len(old) - len(unused))
        await self.yield_after(plan.examined)

    async def _carry_out(self, owner: DaemonSet, actions: Actions, state: _NodeState, labels: Obj) -> ApiError | None:
        template, labels = owner["spec"]["template"], present(**labels)
        drafts = [pod_from(owner, template, labels=labels, spec=pinned(state.spec, node)) for node in actions.create]
        created = await self.pods.create_all(owner, drafts)
        deleted = await self.pods.delete_all(owner, actions.delete)
        return created.error or deleted.error

    def _may_replace(self, owner: DaemonSet, pod: Pod, state: _NodeState) -> bool:
        """A node that keeps failing its pod, as when it refuses to admit it, gets the next one ever later."""
        node, now = target_node(pod), self.scope.now()
        found = f"daemon pod {key_text(key_of(pod))} on node {node}"
        if phase_of(pod) == "Succeeded":
            self.events.normal(owner, "SucceededDaemonPod", f"Found succeeded {found}, will try to delete it")
            return True
        last, wait = state.backoffs.get(node, (now, 0.0))
        if now < last + wait:
            self.wake_at(key_of(owner), last + wait)
            return False
        forgiven = not wait or now - last > 2 * LAST_BACKOFF
        state.backoffs[node] = now, FIRST_BACKOFF if forgiven else min(2 * wait, LAST_BACKOFF)
        self.events.warning(owner, "FailedDaemonPod", f"Found failed {found}, will try to kill it")
        return True
