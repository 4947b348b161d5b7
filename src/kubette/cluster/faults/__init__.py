"""Injected faults: only what a real cluster, or the network in front of it, can do to a client."""
