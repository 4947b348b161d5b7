"""Builds a cluster out of its components, and starts and stops them."""
