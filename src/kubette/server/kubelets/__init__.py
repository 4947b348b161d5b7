"""The API server as a client of kubelets, for logs, exec, attach, port-forward and metrics."""
