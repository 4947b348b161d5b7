"""Runs a dump in the real control plane, and follows what becomes of its pods."""
