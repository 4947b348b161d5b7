"""Container runtimes: they start, signal, exec and measure containers for the kubelet."""
