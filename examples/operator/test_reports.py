"""The race finder finds each bug unaided, and passes the correct operator.

Run pytest with `-s` to read the timeline of each bug.
"""

from pathlib import Path

import pytest

from kubette.testing import RaceFound, explore

from .reports import CrashBetweenWrites, MissedEvent, Operator, StaleRead

CRD = Path(__file__).with_name("crd.yaml")
PAUSED = {"apiVersion": "example.com/v1", "kind": "Report", "metadata": {"name": "sales"}, "spec": {"paused": True}}


def one_worker(operator, seeds=100, **options):
    @explore(seeds=seeds, manifests=CRD, **options)
    async def story(sim):
        sim.spawn(operator.run, sim.client(user="reports"))
        await sim.settle()
        await sim.apply(PAUSED)
        await sim.patch("report", "sales", {"spec": {"paused": False}})
        await sim.settle()
        pods = [pod["metadata"]["name"] for pod in await sim.list("pods", labels="report=sales")]
        assert len(pods) == 1
        assert (await sim.get("report", "sales"))["status"]["pod"] == pods[0]

    return story


def test_the_correct_operator_survives_every_kind_of_fault():
    one_worker(Operator, seeds=40, faults=["delay", "crash", "expire", "error"])()


@pytest.mark.parametrize(
    ("operator", "faults", "cause"),
    [
        (CrashBetweenWrites, ["delay", "crash", "expire"], "the controller crashes"),
        (StaleRead, ["delay"], "pods events"),
        (MissedEvent, ["delay", "expire"], "reports events"),
    ],
)
def test_each_bug_is_found(operator, faults, cause):
    one_worker(operator, seeds=1, faults=[])()
    with pytest.raises(RaceFound) as found:
        one_worker(operator, faults=faults)()
    print(found.value)
    lines = found.value.timeline.splitlines()
    assert any(line.startswith(">>") and cause in line for line in lines), found.value
    assert len(lines) <= 50, "it has not shrunk to something readable"
