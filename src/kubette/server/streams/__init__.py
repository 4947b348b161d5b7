"""Logs, exec, attach, port-forward and the proxies: the API server's half, over `NodeStreams`."""
