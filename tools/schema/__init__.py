"""Derives the schema facts, object types and built-in objects from a running upstream and its binary."""
