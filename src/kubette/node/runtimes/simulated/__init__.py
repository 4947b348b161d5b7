"""Containers that only follow a script."""
