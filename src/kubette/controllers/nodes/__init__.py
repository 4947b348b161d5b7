"""Reacts to the health and the taints of nodes."""
