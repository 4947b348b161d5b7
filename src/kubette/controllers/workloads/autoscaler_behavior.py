"""How fast an autoscaler may follow its metrics: stabilisation windows, rate policies and bounds."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from kubette.api.objects import EMPTY
from kubette.api.types import HorizontalPodAutoscalerSpec, HPAScalingRules

DOWN_WINDOW = 300
LONGEST_PERIOD = 1800  # of a policy
_EXPLANATIONS = {
    "ReadyForNewScale": "recommended size matches current size",
    "ScaleUpStabilized": (
        "recent recommendations were lower than current one, applying the lowest recent recommendation"
    ),
    "ScaleDownStabilized": (
        "recent recommendations were higher than current one, applying the highest recent recommendation"
    ),
    "DesiredWithinRange": "the desired count is within the acceptable range",
    "ScaleUpLimit": "the desired replica count is increasing faster than the maximum scale rate",
    "ScaleDownLimit": "the desired replica count is decreasing faster than the maximum scale rate",
    "TooManyReplicas": "the desired replica count is more than the maximum replica count",
    "TooFewReplicas": "the desired replica count is less than the minimum replica count",
}


class Decision(NamedTuple):
    replicas: int
    reason: str

    @property
    def message(self) -> str:
        return _EXPLANATIONS[self.reason]


class ScaleHistory:
    """One autoscaler's recent past. It starts from the size that it finds, so a restart never shrinks at once."""

    def __init__(self, uid: str, now: float, current: int) -> None:
        self.uid = uid
        self._recommended = deque([(now, current)])
        self._changes: deque[tuple[float, int]] = deque()

    def note_change(self, now: float, change: int) -> None:
        self._changes.append((now, change))
        while self._changes[0][0] <= now - LONGEST_PERIOD:
            self._changes.popleft()

    def stabilize(self, spec: HorizontalPodAutoscalerSpec, now: float, current: int, proposed: int) -> Decision:
        behavior = spec.get("behavior", EMPTY)
        up = behavior.get("scaleUp", EMPTY).get("stabilizationWindowSeconds", 0)
        down = behavior.get("scaleDown", EMPTY).get("stabilizationWindowSeconds", DOWN_WINDOW)
        while self._recommended and self._recommended[0][0] <= now - max(up, down):
            self._recommended.popleft()
        lowest = min([proposed, *(size for when, size in self._recommended if when > now - up)])
        highest = max([proposed, *(size for when, size in self._recommended if when > now - down)])
        self._recommended.append((now, proposed))
        size = min(max(current, lowest), highest) if behavior else highest
        if size == proposed:
            return Decision(size, "ReadyForNewScale")
        return Decision(size, "ScaleUpStabilized" if behavior and proposed >= current else "ScaleDownStabilized")

    def limit(self, spec: HorizontalPodAutoscalerSpec, now: float, current: int, wanted: int) -> Decision:
        fewest, most = spec.get("minReplicas", 1), spec["maxReplicas"]
        floor, ceiling = 0, max(2 * current, 4)
        if behavior := spec.get("behavior"):
            floor = self._reach(behavior["scaleDown"], now, current, -1)
            ceiling = self._reach(behavior["scaleUp"], now, current, 1)
        if wanted > min(most, ceiling):
            return Decision(ceiling, "ScaleUpLimit") if ceiling < most else Decision(most, "TooManyReplicas")
        if wanted < max(fewest, floor):
            return Decision(floor, "ScaleDownLimit") if floor > fewest else Decision(fewest, "TooFewReplicas")
        return Decision(wanted, "DesiredWithinRange")

    def _reach(self, rules: HPAScalingRules, now: float, current: int, direction: int) -> int:
        """The furthest size that the policies allow in this direction."""
        if rules.get("selectPolicy") == "Disabled":
            return current
        steps = []
        for policy in rules["policies"]:
            start = current - sum(change for when, change in self._changes if when > now - policy["periodSeconds"])
            allowed: int = policy["value"] if policy["type"] == "Pods" else -(-start * policy["value"] // 100)
            steps.append(max(allowed - direction * (current - start), 0))
        return current + direction * (min(steps) if rules.get("selectPolicy") == "Min" else max(steps))
