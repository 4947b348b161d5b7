"""Warnings for selectors that name a node label which kubelets are ceasing to set."""

from collections.abc import Iterator

from kubette.api.objects import Obj
from kubette.registry import checks

SUCCESSORS = {
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": "node.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
}
DEPRECATED_NODE_LABELS = {
    **{
        beta: f'deprecated since v1.{14 if stable.startswith("kubernetes.io/") else 17}; use "{stable}" instead'
        for beta, stable in SUCCESSORS.items()
    },
    "app.kubernetes.io/created-by": "deprecated since v1.9",
    "scheduler.alpha.kubernetes.io/preferAvoidPods": "deprecated since v1.22; use Taints and Tolerations instead",
    "node-role.kubernetes.io/master": 'use "node-role.kubernetes.io/control-plane" instead',
}


def node_label_warnings(key: str, path: str) -> Iterator[str]:
    if advice := DEPRECATED_NODE_LABELS.get(key):
        yield f"{path}: {advice}"


def node_term_warnings(term: Obj, path: str) -> Iterator[str]:
    for expression, at in checks.items(term, "matchExpressions", path):
        if advice := DEPRECATED_NODE_LABELS.get(expression["key"]):
            yield f"{at}.key: {expression['key']} is {advice}"
