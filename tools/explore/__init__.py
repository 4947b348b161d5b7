"""Explores kubette's own components with mixed workloads, under every kind of fault."""
