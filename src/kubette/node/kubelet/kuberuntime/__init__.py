"""Real pods: the work of a kubelet that lies between the pod lifecycle and the calls of `runtimes.cri`."""
