"""What the resource plugins share: the amounts of each node as columns, and which resources a score looks at."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kubette.api.pods import Amounts
from kubette.scheduler.config.arguments import CPU_AND_MEMORY, WeightedResource
from kubette.scheduler.state.columns import Columns, Vector

ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class Scored(NamedTuple):
    name: str
    weight: int
    amount: int  # that the pod asks for


def scored_resources(configured: Sequence[WeightedResource], requests: Amounts) -> list[Scored]:
    """An extended resource counts only for pods that ask for it."""
    return [
        Scored(each.name, each.weight or 1, requests.get(each.name, 0))
        for each in configured or CPU_AND_MEMORY
        if each.name in ALWAYS_SCORED or each.name in requests
    ]


def allocatable(columns: Columns, name: str) -> Vector:
    return columns.of_nodes(("allocatable", name), lambda node: node.allocatable.get(name, 0))


def divisor(columns: Columns, name: str) -> Vector:
    """The allocatable amounts, with infinity in place of 0 so that dividing by them is safe."""
    return columns.of_nodes(("divisor", name), lambda node: node.allocatable.get(name, np.inf))


def offered(columns: Columns, name: str) -> Vector:
    """1 where the node has some, else 0."""
    return columns.of_nodes(("offered", name), lambda node: name in node.allocatable)


def requested(columns: Columns, name: str) -> Vector:
    return columns.of_usage(("requested", name), lambda node: node.requested.get(name, 0))


def held(columns: Columns, name: str) -> Vector:
    return columns.of_usage(("held", name), lambda node: node.held.get(name, 0))
