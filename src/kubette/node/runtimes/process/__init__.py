"""Containers whose commands run as local processes. This is not isolation."""
