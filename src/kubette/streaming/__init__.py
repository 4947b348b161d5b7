"""What the API server and the kubelet both speak: HTTP upgrades, SPDY, exec and port-forward."""
