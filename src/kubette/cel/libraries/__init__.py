"""Importing this package defines every function."""

from kubette.cel.libraries import authorizer, collections, network, operators, strings, times, versions

__all__ = ["authorizer", "collections", "network", "operators", "strings", "times", "versions"]
