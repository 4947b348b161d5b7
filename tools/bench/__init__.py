"""The benchmark: the same workloads on kubette and on upstream, with their outcomes verified."""
