"""The controllers that turn workloads into pods."""

CONTROLLERS: dict[str, str] = {}
