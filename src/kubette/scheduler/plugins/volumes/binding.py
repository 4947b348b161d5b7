"""VolumeBinding: places a pod where its volumes are or can be, and binds its WaitForFirstConsumer PVCs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from kubette.api.objects import EMPTY, annotations_of, controller_of, is_terminating, name_of, with_value
from kubette.api.references import pvc_name
from kubette.api.types import PersistentVolumeClaim
from kubette.api.volumes import BOUND_BY_CONTROLLER, SELECTED_NODE, storage_class_of, waits_for_consumer
from kubette.client.events import reference_to
from kubette.scheduler.config.arguments import VolumeBindingArgs
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import NODE_CHANGED, SKIP, Rejections, VectorPlugin
from kubette.scheduler.plugins.volumes import claims
from kubette.scheduler.plugins.volumes.binder import Binder, Choice
from kubette.scheduler.plugins.volumes.matching import Storage, VolumeOptions, is_bound, node_terms_of, size_of
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.terms import NodeTerms, any_matches

OUT_OF_REACH = Status.unresolvable("node(s) didn't match PersistentVolume's node affinity")
NO_VOLUME = Status.unresolvable("node(s) didn't find available persistent volumes to bind")
NO_SPACE = Status.unresolvable("node(s) did not have enough free storage")
VOLUME_GONE = Status.unresolvable("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)")


class _Needs(NamedTuple):
    reaches: list[NodeTerms]  # of the bound claims' volumes, up to the first that is missing
    lacks_volume: bool
    selected: list[str]  # the nodes that claims are already being provisioned for
    supplies: list[VolumeOptions]  # of the unbound claims: those first, then the smallest


class VolumeBinding(VectorPlugin):
    sees_pods = False
    gives_all_reasons = True

    def configure(self, args: VolumeBindingArgs) -> None:
        self._storage = Storage(self.parts.informers)
        self._binder = Binder(self.parts, self._storage, args.bind_timeout_seconds)

    def hints(self) -> Iterable[Hint]:
        storage = [claims.OWN_CLAIM_CHANGED, claims.VOLUME_CHANGED, claims.CLASS_CHANGED]
        capacity = [Hint("csidrivers", ("update", "delete")), Hint("csistoragecapacities", ("add", "update"))]
        return [NODE_CHANGED, claims.USER_LEFT, *storage, *capacity]  # a failed attempt gives its volumes back

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not claims.claims_of(pod):
            return SKIP
        found = self._usable_claims(pod)
        if isinstance(found, Status):
            return found
        storage, unbound = self._storage, [claim for claim in found if not is_bound(claim)]
        for claim in unbound:
            delayed = waits_for_consumer(storage.classes.get("", storage_class_of(claim)))
            if not delayed or claim["spec"].get("volumeName"):
                return Status.unresolvable("pod has unbound immediate PersistentVolumeClaims")
        volumes = [storage.volumes.get("", claim["spec"]["volumeName"]) for claim in found if is_bound(claim)]
        reaches = [node_terms_of(volume) for volume in itertools.takewhile(bool, volumes) if volume]
        unbound.sort(key=lambda claim: -1 if _selected_node(claim) else size_of(claim))
        supplies = [storage.options_for(claim, provision_only=bool(_selected_node(claim))) for claim in unbound]
        selected = [name for name in map(_selected_node, unbound) if name]
        state[self] = _Needs(reaches, len(reaches) < len(volumes), selected, supplies)
        return None

    def _usable_claims(self, pod: PodInfo) -> list[PersistentVolumeClaim] | Status:
        found: dict[str, PersistentVolumeClaim] = {}
        for volume in pod.obj["spec"]["volumes"]:
            if not (name := pvc_name(pod.obj, volume)):
                continue
            if (claim := self._storage.claims.get(pod.namespace, name)) is None:
                awaited = f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{name}"'
                return (
                    Status.unresolvable(awaited)
                    if "ephemeral" in volume
                    else claims.missing("persistentvolumeclaim", name)
                )
            if claim.get("status", EMPTY).get("phase") == "Lost":
                lost = claim["spec"].get("volumeName", "")
                return Status.unresolvable(
                    f'persistentvolumeclaim "{name}" bound to non-existent persistentvolume "{lost}"'
                )
            if is_terminating(claim):
                return Status.unresolvable(f'persistentvolumeclaim "{name}" is being deleted')
            if "ephemeral" in volume and (controller_of(claim) or EMPTY).get("uid") != pod.uid:
                return Status.unresolvable(
                    f"PVC {pod.namespace}/{name} was not created for pod {pod} (pod is not owner)"
                )
            found[name] = claim
        return list(found.values())

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        needs: _Needs = state[self]
        reaches = all(any_matches(terms, node.name, node.labels) for terms in needs.reaches)
        chosen = _choose(needs, node)
        failures = [
            *([] if reaches else [OUT_OF_REACH]),
            *([chosen] if isinstance(chosen, Status) else []),
            *([VOLUME_GONE] if reaches and needs.lacks_volume else []),
        ]
        return Status.unresolvable(*(failure.message for failure in failures)) if failures else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        needs: _Needs = state[self]
        columns, reached = self.columns, among
        for terms in needs.reaches:
            reached = reached & columns.matching(terms)
        yield ~reached, OUT_OF_REACH
        going = among  # the nodes where no claim has failed yet
        for name in needs.selected:
            going = going & columns.named([name])
        no_volume, no_space = among > going, columns.nothing()
        taken: dict[str, Mask] = {}
        for options_for in needs.supplies:
            unserved = self._unserved(options_for, going, taken, is_last=options_for is needs.supplies[-1])
            provisioned = unserved & columns.matching(options_for.provisioned_on)
            no_volume |= unserved > provisioned
            no_space |= provisioned > columns.matching(options_for.with_capacity_on)
            going = going > (no_volume | no_space)
        yield no_volume, NO_VOLUME
        yield no_space, NO_SPACE
        if needs.lacks_volume:
            yield reached, VOLUME_GONE

    def _unserved(self, options_for: VolumeOptions, nodes: Mask, taken: dict[str, Mask], *, is_last: bool) -> Mask:
        """Give each node the first volume that it reaches and has not used. `taken` records on which nodes."""
        for volume in options_for.volumes:
            served, name = nodes & self.columns.matching(node_terms_of(volume)), name_of(volume)
            if name in taken:
                served = served > taken[name]
            if not is_last:
                taken[name] = served | taken[name] if name in taken else served
            nodes = nodes > served
            if not nodes[nodes.argmax()]:
                break
        return nodes

    def reserve(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        if (needs := state.get(self)) is None or not needs.supplies:
            return None
        chosen = _choose(needs, self.parts.cache.nodes[node_name])
        if isinstance(chosen, Status):
            return chosen
        choices = self._choices(state, pod)
        choices[:] = [_assumed(choice, node_name) for choice in chosen]
        for choice in choices:
            cache, obj = choice.change(self._storage)
            cache.assume(obj)
        return None

    def _choices(self, state: CycleState, pod: PodInfo) -> list[Choice]:
        """They belong to the attempt, so no later cycle of the same pod can overwrite them."""
        choices: list[Choice] = state.setdefault((self, "choices"), [])
        return choices

    def unreserve(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        for choice in self._choices(state, pod):
            cache, obj = choice.change(self._storage)
            cache.restore(obj)

    async def pre_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        if self in state and (choices := self._choices(state, pod)):
            await self._binder.bind(pod, node_name, choices)
        return None


def _selected_node(claim: PersistentVolumeClaim) -> str:
    return annotations_of(claim).get(SELECTED_NODE, "")


def _choose(needs: _Needs, node: NodeInfo) -> list[Choice] | Status:
    if any(name != node.name for name in needs.selected):
        return NO_VOLUME
    choices: list[Choice] = []
    for options_for in needs.supplies:
        taken = [choice.volume for choice in choices]
        usable = (each for each in options_for.volumes if any_matches(node_terms_of(each), node.name, node.labels))
        volume = next((each for each in usable if each not in taken), None)
        if volume is None and not any_matches(options_for.provisioned_on, node.name, node.labels):
            return NO_VOLUME
        if volume is None and not any_matches(options_for.with_capacity_on, node.name, node.labels):
            return NO_SPACE
        choices.append(Choice(options_for.claim, volume))
    return choices


def _assumed(choice: Choice, node_name: str) -> Choice:
    claim, volume = choice
    if volume is None:
        return Choice(with_value(claim, ("metadata", "annotations", SELECTED_NODE), node_name), None)
    if "claimRef" not in volume["spec"]:
        volume = with_value(volume, ("metadata", "annotations", BOUND_BY_CONTROLLER), "yes")
    elif volume["spec"]["claimRef"].get("uid"):
        return choice
    return Choice(claim, with_value(volume, ("spec", "claimRef"), reference_to(claim)))
