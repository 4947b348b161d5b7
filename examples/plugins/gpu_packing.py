"""GPU bin-packing: fill the GPUs of one node before starting on the next, so that large jobs find whole nodes."""

from kubette.scheduler import CycleState, NodeInfo, Plugin, PodInfo


class GpuPacking(Plugin):
    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        gpu = self.args.get("resource", "nvidia.com/gpu")
        offered, wanted = node.allocatable.get(gpu, 0), pod.requests.get(gpu, 0)
        if not wanted:
            return 0 if offered else 100  # leave the CPUs of GPU nodes to GPU pods
        return 100 * (node.requested.get(gpu, 0) + wanted) // offered
