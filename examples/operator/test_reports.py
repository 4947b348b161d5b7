"""The race finder finds each bug unaided, and passes the sound operator.

Run pytest with `-s` to read the timeline of each bug, and set KUBETTE_SEEDS=500 for a longer search.
"""

from pathlib import Path

import pytest

from kubette.testing import RaceFound, explore, simulate

HERE = Path(__file__).parent
SETUP = [HERE / "crd.yaml", HERE / "rbac.yaml"]


def one_worker(sim, operator):
    sim.run_operator(HERE / operator, service_account="reports")
    sim.settle()
    sim.apply(HERE / "paused.yaml")
    sim.apply(HERE / "running.yaml")
    sim.advance(600)
    pods = [pod["metadata"]["name"] for pod in sim.list("pods")]
    assert len(pods) == 1
    assert sim.get("report", "sales")["status"]["pod"] == pods[0]


def test_the_sound_operator_survives_crashes_delays_and_expired_watches():
    explore(seeds=10, manifests=SETUP)(one_worker)("reports.py")


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        ("bugs/crash_between_writes.py", "the controller crashes"),
        ("bugs/stale_read.py", "pods events"),
        ("bugs/missed_event.py", "reports events"),
    ],
)
def test_each_bug_passes_a_calm_run_and_is_found(operator, cause):
    simulate(manifests=SETUP)(one_worker)(operator)
    with pytest.raises(RaceFound) as found:
        explore(seeds=100, manifests=SETUP)(one_worker)(operator)
    print(found.value)
    lines = found.value.timeline.splitlines()
    assert any(line.startswith(">>") and cause in line for line in lines), found.value
    assert len(lines) <= 50, "it has not shrunk to something readable"
