"""DynamicResources: places a pod where its ResourceClaims are allocated or can be, and reserves them for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kubette.api.objects import is_terminating, key_of, key_text, name_of, uid_of
from kubette.api.resource_claims import (
    MAX_RESERVATIONS,
    ClaimUnavailable,
    allocation_of,
    claims_of,
    is_reserved_for,
    reservations_of,
)
from kubette.api.types import AllocationResult, ResourceClaim
from kubette.scheduler.cycle.diagnosis import Diagnosis
from kubette.scheduler.device_tracker import DeviceTracker
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import NODE_CHANGED, SKIP, PluginError, Rejections, VectorPlugin
from kubette.scheduler.plugins.devices.allocator import AllocationError, Allocator, SearchTooLong, Steps
from kubette.scheduler.plugins.devices.binder import ClaimBinder
from kubette.scheduler.plugins.devices.requests import Picks, Request, allocation_for, requests_of
from kubette.scheduler.queue import DEVICES
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.devices import Pools
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.terms import NodeTerms, any_matches, node_terms

NO_DEVICES = Status.unresolvable("cannot allocate all claims")
CUT_OFF = Status.unresolvable("timed out trying to allocate devices")
OUT_OF_REACH = Status.unresolvable("resourceclaim not available on the node")
FITS, LACKS, TOO_LONG, FAILS = range(1, 5)  # what a search found on a node


@dataclass
class _Claims:
    """A pod's claims in one attempt."""

    every: Sequence[ResourceClaim]
    unallocated: Sequence[tuple[ResourceClaim, tuple[Request, ...]]]
    pinned: Sequence[tuple[ResourceClaim, NodeTerms]]  # allocated, and within reach of only some nodes
    steps: Steps = field(default_factory=Steps)
    assumed: dict[str, AllocationResult] = field(default_factory=dict)  # by uid, until each is written
    reserved: list[ResourceClaim] = field(default_factory=list)


class DynamicResources(VectorPlugin):
    sees_pods = False  # as upstream's, preemption frees no devices

    @property
    def _tracker(self) -> DeviceTracker:
        return self.parts.devices

    @cached_property
    def _binder(self) -> ClaimBinder:
        return ClaimBinder(self.parts.client, self.parts.scope)

    def hints(self) -> Iterable[Hint]:
        return [NODE_CHANGED, Hint(DEVICES)]

    def pre_enqueue(self, pod: PodInfo) -> Status | None:
        try:
            self._claims_of(pod)
        except ClaimUnavailable as error:
            return Status.unresolvable(str(error))
        return None

    def _claims_of(self, pod: PodInfo) -> list[ResourceClaim]:
        if not pod.obj["spec"].get("resourceClaims"):
            return []
        if not self._tracker.ready.is_set:
            raise ClaimUnavailable("waiting for the list of ResourceClaims")
        claims = claims_of(pod.obj, self._tracker.claims.get)
        for claim in filter(is_terminating, claims):
            raise ClaimUnavailable(f'resourceclaim "{name_of(claim)}" is being deleted')
        return claims

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        state[self] = None
        try:
            if not (claims := self._claims_of(pod)):
                return SKIP
            state[self] = self._sort_out(pod, claims)
        except ClaimUnavailable as error:
            return Status.unresolvable(str(error))
        return None

    def _sort_out(self, pod: PodInfo, claims: Sequence[ResourceClaim]) -> _Claims:
        unallocated, pinned = [], []
        for claim in claims:
            if (allocation := allocation_of(claim)) is None:
                if self._tracker.is_being_allocated(claim):
                    raise ClaimUnavailable(f"resource claim {_text(claim)} is in the process of being allocated")
                unallocated.append((claim, requests_of(claim, self._tracker.find_class)))
            elif len(reservations_of(claim)) >= MAX_RESERVATIONS and not is_reserved_for(claim, pod.obj):
                raise ClaimUnavailable("resourceclaim in use")
            elif "nodeSelector" in allocation:
                pinned.append((claim, node_terms(allocation["nodeSelector"])))
        return _Claims(claims, unallocated, pinned)

    def _search(self, claims: _Claims, node: NodeInfo, steps: Steps) -> Sequence[Picks] | None:
        inventory = self._tracker.inventory
        named = [(_text(claim), requests) for claim, requests in claims.unallocated]
        return Allocator(named, inventory.pools_of(node), inventory.in_use, steps).allocate()

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        claims: _Claims = state[self]
        try:
            if self._search(claims, node, claims.steps) is None:
                return NO_DEVICES
        except SearchTooLong:
            return CUT_OFF
        except AllocationError as error:
            raise PluginError(f'running "DynamicResources" filter plugin: {error}') from None
        return None if all(any_matches(terms, node.name, node.labels) for _, terms in claims.pinned) else OUT_OF_REACH

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        claims: _Claims = state[self]
        inventory = self._tracker.inventory
        by_pools: dict[Pools, int] = {}

        def outcome(node: NodeInfo) -> int:
            """Nodes that reach the same devices share one search."""
            if (pools := inventory.pools_of(node)) not in by_pools:
                by_pools[pools] = self._outcome(claims, node)
            return by_pools[pools]

        if claims.unallocated:
            # Replicas ask the same, so a node is searched again only after it has changed.
            key = inventory.version, *(requests for _, requests in claims.unallocated)
            outcomes = self.columns.codes_among((DynamicResources, key), outcome, among)
            for node in self.nodes_in(among & (outcomes == FAILS)):
                self.filter(state, pod, node)  # raises the error, with the name of this pod's claim
            yield outcomes == LACKS, NO_DEVICES
            yield outcomes >= TOO_LONG, CUT_OFF
        for _, terms in claims.pinned:
            yield ~self.columns.matching(terms), OUT_OF_REACH

    def _outcome(self, claims: _Claims, node: NodeInfo) -> int:
        try:
            return LACKS if self._search(claims, node, claims.steps) is None else FITS
        except SearchTooLong:
            return TOO_LONG
        except AllocationError:
            return FAILS

    def post_filter(self, state: CycleState, pod: PodInfo, rejections: Mapping[str, Status]) -> Status | None:
        """Gives up an allocation that only this pod wants and that keeps it off a node, so that it is made afresh."""
        if self not in state:  # an earlier PreFilter refused the pod for good
            return Status.error("not found")
        if (claims := state[self]) is None:
            return Status.unschedulable("no new claims to deallocate")
        assert isinstance(rejections, Diagnosis)
        refused = [mask for mask, status in rejections.refused_by(self.name) if status == OUT_OF_REACH]
        for claim, terms in claims.pinned:
            is_unshared = all(consumer["uid"] == pod.uid for consumer in reservations_of(claim))
            if is_unshared and any((mask > self.columns.matching(terms)).any() for mask in refused):
                self.parts.scope.spawn(self._deallocate(claim, pod), f"deallocation of {_text(claim)}")
                return Status.unschedulable("deallocation of ResourceClaim completed")
        return Status.unschedulable("still not schedulable")

    async def _deallocate(self, claim: ResourceClaim, pod: PodInfo) -> None:
        if not await self._binder.deallocate(claim) and (entry := self.parts.queue.entries.get(pod.uid)):
            self.parts.queue.activate(pod.uid, failures=entry.refusals)

    def reserve(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        if (claims := state.get(self)) is None or not claims.unallocated:
            return None
        try:
            found = self._search(claims, self.parts.cache.nodes[node_name], Steps())
        except (AllocationError, SearchTooLong):
            found = None
        if found is None:  # the plugin's Filter is switched off
            return NO_DEVICES
        for (claim, _), picks in zip(claims.unallocated, found, strict=True):
            claims.assumed[uid_of(claim)] = allocation = allocation_for(claim, picks, self._tracker.find_class)
            self._tracker.assume(claim, allocation)
        return None

    def unreserve(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        if (claims := state.get(self)) is None:
            return
        for claim in claims.every:
            if claims.assumed.pop(uid_of(claim), None) is not None:
                self._tracker.forget(claim)
        for claim in claims.reserved:
            self.parts.scope.spawn(self._binder.unreserve(claim, pod.obj), f"reservation of {_text(claim)}")

    async def pre_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        if (claims := state.get(self)) is None:
            return None
        for claim in claims.every:
            written = await self._binder.reserve(claim, pod.obj, claims.assumed.get(uid_of(claim)))
            claims.reserved.append(written)
            if claims.assumed.pop(uid_of(claim), None) is not None:
                self._tracker.confirm(written)
        return None


def _text(claim: ResourceClaim) -> str:
    return key_text(key_of(claim))
