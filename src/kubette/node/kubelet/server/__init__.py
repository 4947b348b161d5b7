"""The kubelet's HTTP API."""
