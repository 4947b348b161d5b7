"""A cluster's state at one moment, to start other clusters from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubette import store
from kubette.api.objects import Obj


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A cluster's state, to start other clusters from. They share its objects, which are never mutated."""

    objects: store.Snapshot = field(repr=False)
    time: float = 0.0
    revision: int = 1
    scripts: Sequence[Obj] = ()
