"""Prints a digest of each seed's timeline, for a kopf operator under every kind of fault.

Usage: python -m tests.support.replays SEED...
"""

import hashlib
import sys
from pathlib import Path

from kubette.testing.guard import guarded
from kubette.testing.guard.servers import placeholder
from kubette.testing.races.decorator import scenario_of
from kubette.testing.races.fault_plan import KINDS, Replay
from kubette.testing.races.run import run_once

EXAMPLE = Path(__file__).parents[2] / "examples/operator"


def story(sim):
    sim.run_operator(EXAMPLE / "bugs/stale_read.py")
    for name in ("sales", "costs", "stock"):
        sim.apply({"apiVersion": "example.com/v1", "kind": "Report", "metadata": {"name": name}, "spec": {}})
    sim.advance(120)
    sim.delete("report", "costs")
    sim.advance(120)


if __name__ == "__main__":
    scenario = scenario_of(story, faults=KINDS, manifests=EXAMPLE / "crd.yaml")
    with guarded(placeholder()):
        for seed in map(int, sys.argv[1:]):
            outcome = run_once(scenario, Replay(seed))
            digest = hashlib.sha256(outcome.timeline.whole().encode()).hexdigest()[:16]
            print(seed, len(outcome.faults), digest, type(outcome.failure).__name__)
