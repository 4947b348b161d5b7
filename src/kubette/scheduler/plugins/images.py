"""ImageLocality: prefers nodes that have a pod's images. Large images, and those on many nodes, count more."""

from __future__ import annotations

import numpy as np

from kubette.scheduler.framework import CycleState
from kubette.scheduler.plugins.base import MAX_SCORE, VectorPlugin
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

LEAST_BYTES, MOST_BYTES_EACH = 23 << 20, 1000 << 20


class ImageLocality(VectorPlugin):
    def _worth(self, pod: PodInfo) -> tuple[list[tuple[str, int]], int]:
        """What having each image is worth, and the sum that earns the full score."""
        cache, spec = self.parts.cache, pod.obj["spec"]
        containers = [*spec.get("initContainers", ()), *spec["containers"]]
        worth = []
        for container in containers:
            image = container.get("image", "")
            name = image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
            if name in cache.images:
                size, holders = cache.images[name]
                worth.append((name, int(size * (holders / cache.node_count))))
        return worth, MOST_BYTES_EACH * len(containers)

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        worth, most = self._worth(pod)
        present = min(max(sum(amount for name, amount in worth if name in node.images), LEAST_BYTES), most)
        return MAX_SCORE * (present - LEAST_BYTES) // (most - LEAST_BYTES)

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        if not self.parts.cache.images:
            return None
        worth, most = self._worth(pod)
        if not worth:
            return None
        present = self.columns.zeros()
        for name, amount in worth:
            present += self._having(name) * amount
        scores: Vector = np.floor(MAX_SCORE * (present.clip(LEAST_BYTES, most) - LEAST_BYTES) / (most - LEAST_BYTES))
        return scores

    def _having(self, image: str) -> Vector:
        return self.columns.of_nodes(("image", image), lambda node: image in node.images)
