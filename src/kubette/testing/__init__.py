"""For tests: virtual time, the race finder, and what a controller under test is built from. Names load on first use."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubette.cluster.api.objects import Client
    from kubette.cluster.faults.injector import Fault
    from kubette.cluster.snapshot import Snapshot
    from kubette.testing.controller_kit import Informer, WorkQueue
    from kubette.testing.races.decorator import RaceFound, explore, simulate
    from kubette.testing.simulation.sim import Simulation

__all__ = ["Client", "Fault", "Informer", "RaceFound", "Simulation", "Snapshot", "WorkQueue", "explore", "simulate"]
_MODULES = {
    "Client": "cluster.api.objects",
    "Fault": "cluster.faults.injector",
    "Informer": "testing.controller_kit",
    "RaceFound": "testing.races.decorator",
    "Simulation": "testing.simulation.sim",
    "Snapshot": "cluster.snapshot",
    "WorkQueue": "testing.controller_kit",
    "explore": "testing.races.decorator",
    "simulate": "testing.races.decorator",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'kubette.testing' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kubette.{_MODULES[name]}"), name)
