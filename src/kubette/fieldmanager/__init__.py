"""Patches, managedFields and server-side apply, as functions of plain values and their schemas."""
