"""Short runs of the fuzzer. `python -m tools.fuzz` runs it at length."""

from random import Random

import pytest

from kubette.api.schema import named_schema
from kubette.kinds.apps.deployment import DeploymentStrategy
from tools.fuzz.mutations import Mutator
from tools.fuzz.session import fuzz, load_seeds, resource_of

SECURITY = "pod-security.kubernetes.io/"


def seeds_of(kind):
    return [seed for seed in load_seeds() if seed["kind"] == kind]


async def test_mutated_objects_of_every_kind_get_upstreams_answers(upstream_api):
    report = await fuzz(upstream_api.kubeconfig, load_seeds(), seed=1, count=12)
    assert not report.differing, str(report)
    assert min(report.codes[200], report.codes[201], report.codes[422]) > 100


@pytest.mark.parametrize(
    ("level", "version"), [("baseline", "latest"), ("restricted", "latest"), ("restricted", "v1.18")]
)
async def test_pod_security_words_its_verdicts_as_upstream_does(upstream_api, level, version):
    labels = {f"{SECURITY}warn": level, f"{SECURITY}warn-version": version}
    seeds = [*seeds_of("Pod"), *seeds_of("PodTemplate"), *seeds_of("CronJob")]
    report = await fuzz(upstream_api.kubeconfig, seeds, seed=2, count=4, labels=labels)
    assert not report.differing, str(report)


async def test_a_missing_rule_is_found(upstream_api, monkeypatch):
    monkeypatch.setattr(DeploymentStrategy, "validate", lambda self, obj, old: ())
    report = await fuzz(upstream_api.kubeconfig, seeds_of("Deployment"), seed=1, count=20)
    assert any(kind.startswith("missing cause") for kind in report.counts)


def test_a_seed_decides_the_mutations_and_the_original_is_kept():
    [original], [kept] = seeds_of("Deployment"), seeds_of("Deployment")
    schema = named_schema(resource_of(original).schema_name)
    mutator = Mutator([(original, schema)])
    runs = [[mutator.mutate(original, schema, random) for _ in range(20)] for random in map(Random, (1, 1, 2))]
    assert runs[0] == runs[1] != runs[2]
    assert original == kept
