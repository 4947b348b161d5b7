"""What must hold in any run, whatever the test asserts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from kubette.api.objects import Obj, dig, finalizers_of, is_terminating, key_of, key_text, name_of, uid_of
from kubette.api.pods import Amounts, amounts_of, is_finished, node_name_of, pod_requests
from kubette.api.requests import Request
from kubette.scheduler.service import Scheduler
from kubette.store import Cache, Change

COLLECTOR = "kube-controller-manager/garbagecollector"
SCHEDULER, FIT = "kube-scheduler", "NodeResourcesFit"


class InvariantBroken(AssertionError):
    pass


class Invariants:
    """Checks each commit. `writer` gives the request that is making it."""

    def __init__(
        self,
        cache: Cache,
        writer: Callable[[], Request | None],
        fail: Callable[[Exception], None],
        scheduler: Scheduler | None,
    ) -> None:
        self._cache, self._writer, self._fail, self._scheduler = cache, writer, fail, scheduler
        self._claims: dict[str, Obj] = {}  # the bound PVC, by the volume's name
        self._deleting_dependents: set[str] = set()  # owners that have been seen to wait for their dependents' deletion
        self._placed: defaultdict[str, dict[str, Amounts]] = defaultdict(dict)  # by node, what the scheduler put there
        self._most_allocatable: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._objects = {uid_of(obj): obj for name in cache.collections() for obj in cache.list(name)}
        for obj in self._objects.values():
            self._note(obj)
        for claim in cache.list("persistentvolumeclaims"):
            self._check_volume(claim, is_gone=False)
        cache.observe(None, self._check)

    def _check(self, change: Change) -> None:
        obj, request = change.object, self._writer()
        agent = request.user_agent if request else ""
        if change.type == "DELETED":
            self._objects.pop(uid_of(obj), None)
        else:
            self._objects[uid_of(obj)] = obj
        self._note(obj)
        if change.collection == "pods":
            self._check_room(change, by_scheduler=agent.startswith(SCHEDULER))
        elif change.collection == "persistentvolumeclaims":
            self._check_volume(obj, is_gone=change.type == "DELETED")
        elif change.collection == "persistentvolumes" and change.type == "DELETED":
            self._claims.pop(name_of(obj), None)  # a later one of this name is another volume
        is_collected = agent == COLLECTOR and request and (request.verb, request.name) == ("delete", name_of(obj))
        if is_collected and not is_terminating(change.previous or obj):
            self._check_owners(obj)

    def _note(self, obj: Obj) -> None:
        """Caches lag, so a component may act on a node's earlier size, or on an owner's earlier finalizers."""
        if obj.get("kind") == "Node":
            self._most_allocatable[name_of(obj)] |= Counter(amounts_of(dig(obj, "status", "allocatable")))
        if is_terminating(obj) and "foregroundDeletion" in finalizers_of(obj):
            self._deleting_dependents.add(uid_of(obj))

    def _check_room(self, change: Change, *, by_scheduler: bool) -> None:
        pod, node = change.object, node_name_of(change.object)
        placed = self._placed[node]
        if change.type == "DELETED" or is_finished(pod):
            placed.pop(uid_of(pod), None)
        elif by_scheduler and node and change.previous and not node_name_of(change.previous):
            placed[uid_of(pod)] = needs = {**pod_requests(pod), "pods": 1}
            for resource in (name for name, amount in needs.items() if amount):
                total, room = sum(each.get(resource, 0) for each in placed.values()), self._most_allocatable[node]
                if total > room[resource] and self._is_counted(resource, pod):
                    figures = f"its pods ask for {total} {resource}, and it has {room[resource]}"
                    self._broken(f"the scheduler over-committed {node} with {name_of(pod)}: {figures}")
        elif uid_of(pod) in placed:  # a resize may shrink it; one that grows it is not the scheduler's doing
            now = {**pod_requests(pod), "pods": 1}
            placed[uid_of(pod)] = {name: min(amount, now.get(name, 0)) for name, amount in placed[uid_of(pod)].items()}

    def _is_counted(self, resource: str, pod: Obj) -> bool:
        """Whether the pod's profile checks this resource at all."""
        profiles = self._scheduler.config.profiles if self._scheduler else ()
        profile = next((each for each in profiles if each.name == pod["spec"]["schedulerName"]), None)
        if profile is None or FIT not in profile.plugins["filter"]:
            return False
        fit = profile.arguments.get(FIT)
        return not (
            fit and (resource in fit.ignored_resources or resource.split("/")[0] in fit.ignored_resource_groups)
        )

    def _check_volume(self, claim: Obj, *, is_gone: bool) -> None:
        volume = claim["spec"].get("volumeName", "")
        bound = self._claims.get(volume, claim)
        if is_gone or not volume or dig(claim, "status", "phase") != "Bound":
            if uid_of(bound) == uid_of(claim):
                self._claims.pop(volume, None)
        elif uid_of(bound) == uid_of(claim):
            self._claims[volume] = claim
        else:
            names = " and ".join(key_text(key_of(each)) for each in (bound, claim))
            self._broken(f"the volume {volume} is bound twice, to {names}")

    def _check_owners(self, obj: Obj) -> None:
        for reference in obj["metadata"].get("ownerReferences", ()):
            owner = self._objects.get(reference["uid"])
            if owner is None or (owner["kind"], name_of(owner)) != (reference["kind"], reference["name"]):
                continue
            if uid_of(owner) not in self._deleting_dependents and key_of(owner)[0] in ("", key_of(obj)[0]):
                alive = f"its owner {owner['kind']} {name_of(owner)} is alive"
                self._broken(f"{obj['kind']} {name_of(obj)} was collected while {alive}")

    def _broken(self, message: str) -> None:
        self._fail(InvariantBroken(message))
