"""The scheduler, and what a plugin for it is written against. See docs/scheduler.md."""

from kubette.scheduler.framework import CycleState, Handle, Hint, Plugin, Status
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

__all__ = ["CycleState", "Handle", "Hint", "NodeInfo", "Plugin", "PodInfo", "Status"]
