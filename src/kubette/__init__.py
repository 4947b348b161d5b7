"""Kubernetes 1.34 in one Python process. Names load on first use, so importing this costs nothing."""

import importlib

from kubette.api.version import VERSION

TYPE_CHECKING = False  # importing `typing` would double the time of `kubette --version`
if TYPE_CHECKING:
    from kubette.api.errors import AlreadyExists, ApiError, Conflict, InputError, NotFound
    from kubette.cluster.api.aio import AsyncCluster
    from kubette.cluster.api.blocking import Cluster
    from kubette.planner.answers import what_if
    from kubette.tasks import NotSettled

__version__ = VERSION
__all__ = [
    "AlreadyExists",
    "ApiError",
    "AsyncCluster",
    "Cluster",
    "Conflict",
    "InputError",
    "NotFound",
    "NotSettled",
    "what_if",
]
_MODULES = {
    "AsyncCluster": "cluster.api.aio",
    "Cluster": "cluster.api.blocking",
    "NotSettled": "tasks",
    "what_if": "planner.answers",
}


def __getattr__(name: str) -> object:
    if name == "testing":
        return importlib.import_module("kubette.testing")
    if name not in __all__:
        raise AttributeError(f"module 'kubette' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kubette.{_MODULES.get(name, 'api.errors')}"), name)
