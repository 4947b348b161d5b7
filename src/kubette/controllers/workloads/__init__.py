"""The controllers that turn workloads into pods."""
