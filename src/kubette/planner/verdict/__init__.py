"""Judges what a change did: what is unsafe, what could not be seen, and why."""
