"""Questions that cannot be answered as they were asked."""

import pytest

import kubette
from tests.support.dumps import (
    EXAMPLE,
    TWO,
    workload,
)


@pytest.mark.parametrize(
    ("question", "problem"),
    [
        ({"drain": "node-9"}, r"no node 'node-9' \(did you mean node-"),
        ({"fail": "zone=z"}, "no node in the dump matches 'zone=z'"),
        ({"fail": "a in ("}, "cannot read the node selector"),
        ({"scale": "deployment/web"}, "expected KIND/NAME=N"),
        ({"scale": "deployment/wep=1"}, "no Deployment 'wep'"),
        ({"scale": "daemonset/log-agent=1"}, "the kind must be one of deployment"),
        ({"scale": "deployment/web=999999"}, "the limit is 150,000"),
        ({"delete": "pod/none"}, "no Pod 'none'"),
        ({"apply": "absent.yaml"}, "cannot read absent.yaml"),
        ({"add_nodes": "node-1=many"}, "N must be a number"),
        ({"add_nodes": "huge"}, "neither a file nor a node"),
        ({"add_nodes": ["node-1", "node-2"]}, "only one"),
        ({"one_by_one": True}, "needs --drain"),
        ({"apply": {"kind": "Pod"}}, "expected a name or a path"),
    ],
)
def test_a_bad_question_is_named(question, problem):
    with pytest.raises(kubette.InputError, match=problem):
        kubette.what_if(EXAMPLE, **question)


def test_an_invalid_manifest_is_bad_input(plan, saved):
    with pytest.raises(kubette.InputError, match=r"json:4: .*spec.replicas: Invalid value"):
        plan(TWO, apply=saved(workload("web", -1)))


def test_a_name_in_two_namespaces_needs_one(plan):
    twins = [workload("web", 0) | {"metadata": {"name": "web", "namespace": name}} for name in "ab"]
    with pytest.raises(kubette.InputError, match="in a, b: choose one with --namespace"):
        plan(TWO, twins, scale="deploy/web=1")
    assert plan(TWO, twins, scale="deploy/web=1", namespace="b")["pods"][0]["namespace"] == "b"
