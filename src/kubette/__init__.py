"""Kubernetes 1.34 in one Python process."""

__version__ = "0.1.0"
