"""Derives the schemas, object types and built-in objects from a running upstream and its binary."""
