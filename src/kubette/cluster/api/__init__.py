"""The Python API of a cluster: `Cluster`, `AsyncCluster` and what their methods do."""
