"""Binds, provisions, attaches, expands and protects volumes."""
