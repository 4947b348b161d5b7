"""Gang scheduling: the pods of a gang are bound together or not at all.

Give each pod the labels `example.com/gang: NAME` and `example.com/gang-size: "N"`.
"""

from kubette.scheduler import CycleState, Hint, Plugin, PodInfo, Status

GANG, SIZE = "example.com/gang", "example.com/gang-size"


def is_mate(pod: PodInfo, other: PodInfo) -> bool:
    return (other.namespace, other.labels.get(GANG)) == (pod.namespace, pod.labels[GANG])


class Gang(Plugin):
    def permit(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        if GANG not in pod.labels:
            return None
        # A node's pods include those that are only assumed to be there: this one, and its mates that wait.
        placed = sum(is_mate(pod, other) for node in self.handle.nodes() for other in node.pods)
        if placed < int(pod.labels[SIZE]):
            if not self.waiting_mates(pod):  # the first to wait brings along any that gave up earlier
                for other in map(PodInfo, self.handle.list("pods", pod.namespace)):
                    if other.uid != pod.uid and is_mate(pod, other):
                        self.handle.activate(other)
            return Status.wait(self.args.get("timeoutSeconds", 60))
        for mate in self.waiting_mates(pod):
            self.handle.allow(mate)
        return None

    def unreserve(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        """When one gives up, so do the rest, and their room is free for others."""
        if GANG in pod.labels:
            for mate in self.waiting_mates(pod):
                self.handle.reject(mate, f"gang {pod.labels[GANG]} is incomplete")

    def hints(self) -> list[Hint]:
        """None: a gang that gave up is brought back by a new member, or by one that has found room at last."""
        return []

    def waiting_mates(self, pod: PodInfo) -> list[PodInfo]:
        return [other for other in self.handle.waiting_pods() if is_mate(pod, other)]
