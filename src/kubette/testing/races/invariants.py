"""What must hold in any run, whatever the test asserts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from kubette.api.objects import Obj, dig, finalizers_of, is_terminating, key_of, key_text, name_of, uid_of
from kubette.api.pods import Amounts, amounts_of, is_finished, node_name_of, pod_requests
from kubette.api.requests import Request
from kubette.store import Cache, Change

COLLECTOR = "kube-controller-manager/garbagecollector"
SCHEDULER = "kube-scheduler"


class InvariantBroken(AssertionError):
    pass


class Invariants:
    """Judges each commit. `writer` gives the request that is making it."""

    def __init__(self, cache: Cache, writer: Callable[[], Request | None], fail: Callable[[Exception], None]) -> None:
        self._cache, self._writer, self._fail = cache, writer, fail
        self._placed: defaultdict[str, dict[str, Amounts]] = defaultdict(dict)  # by node, what the scheduler put there
        self._most_allocatable: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._objects = {uid_of(obj): obj for name in cache.collections() for obj in cache.list(name)}
        for node in cache.list("nodes"):
            self._note_node(node)
        cache.observe(None, self._judge)

    def _judge(self, change: Change) -> None:
        obj, request = change.object, self._writer()
        agent = request.user_agent if request else ""
        if change.type == "DELETED":
            self._objects.pop(uid_of(obj), None)
        else:
            self._objects[uid_of(obj)] = obj
        if change.collection == "nodes":
            self._note_node(obj)
        elif change.collection == "pods":
            self._check_room(change, by_scheduler=agent.startswith(SCHEDULER))
        elif change.collection == "persistentvolumeclaims" and change.type != "DELETED":
            self._check_volume(obj)
        if agent == COLLECTOR and request and request.verb == "delete" and not is_terminating(change.previous or obj):
            self._check_owners(obj)

    def _note_node(self, node: Obj) -> None:
        # A scheduler may lawfully act on a node's earlier, larger size.
        self._most_allocatable[name_of(node)] |= Counter(amounts_of(dig(node, "status", "allocatable")))

    def _check_room(self, change: Change, *, by_scheduler: bool) -> None:
        pod, node = change.object, node_name_of(change.object)
        placed = self._placed[node]
        if change.type == "DELETED" or is_finished(pod):
            placed.pop(uid_of(pod), None)
        elif by_scheduler and node and change.previous and not node_name_of(change.previous):
            placed[uid_of(pod)] = needs = {**pod_requests(pod), "pods": 1}
            for resource in (name for name, amount in needs.items() if amount):
                total, room = sum(each.get(resource, 0) for each in placed.values()), self._most_allocatable[node]
                if total > room[resource]:
                    figures = f"its pods ask for {total} {resource}, and it has {room[resource]}"
                    self._broken(f"the scheduler over-committed {node} with {name_of(pod)}: {figures}")
        elif uid_of(pod) in placed:  # a resize may shrink it; one that grows it is not the scheduler's doing
            now = {**pod_requests(pod), "pods": 1}
            placed[uid_of(pod)] = {name: min(amount, now.get(name, 0)) for name, amount in placed[uid_of(pod)].items()}

    def _check_volume(self, claim: Obj) -> None:
        if volume := _bound_volume(claim):
            holders = [each for each in self._cache.list("persistentvolumeclaims") if _bound_volume(each) == volume]
            if len(holders) > 1:
                names = " and ".join(key_text(key_of(each)) for each in holders)
                self._broken(f"the volume {volume} is bound twice, to {names}")

    def _check_owners(self, obj: Obj) -> None:
        for reference in obj["metadata"].get("ownerReferences", ()):
            owner = self._objects.get(reference["uid"])
            if owner and (owner["kind"], name_of(owner)) == (reference["kind"], reference["name"]):
                is_leaving = is_terminating(owner) and "foregroundDeletion" in finalizers_of(owner)
                if not is_leaving and key_of(owner)[0] in ("", key_of(obj)[0]):
                    alive = f"its owner {owner['kind']} {name_of(owner)} is alive"
                    self._broken(f"{obj['kind']} {name_of(obj)} was collected while {alive}")

    def _broken(self, message: str) -> None:
        self._fail(InvariantBroken(message))


def _bound_volume(claim: Obj) -> str | None:
    return claim["spec"].get("volumeName") if dig(claim, "status", "phase") == "Bound" else None
