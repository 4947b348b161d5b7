"""Warnings for selectors that name a node label which kubelets are ceasing to set."""

from collections.abc import Iterator

from kubette.api.objects import Obj
from kubette.registry import checks

DEPRECATED_NODE_LABELS = {
    "beta.kubernetes.io/arch": 'deprecated since v1.14; use "kubernetes.io/arch" instead',
    "beta.kubernetes.io/os": 'deprecated since v1.14; use "kubernetes.io/os" instead',
    "beta.kubernetes.io/instance-type": 'deprecated since v1.17; use "node.kubernetes.io/instance-type" instead',
    "failure-domain.beta.kubernetes.io/region": 'deprecated since v1.17; use "topology.kubernetes.io/region" instead',
    "failure-domain.beta.kubernetes.io/zone": 'deprecated since v1.17; use "topology.kubernetes.io/zone" instead',
    "node-role.kubernetes.io/master": 'use "node-role.kubernetes.io/control-plane" instead',
}


def node_label_warnings(key: str, path: str) -> Iterator[str]:
    if advice := DEPRECATED_NODE_LABELS.get(key):
        yield f"{path}: {advice}"


def node_term_warnings(term: Obj, path: str) -> Iterator[str]:
    for expression, at in checks.items(term, "matchExpressions", path):
        if advice := DEPRECATED_NODE_LABELS.get(expression["key"]):
            yield f"{at}.key: {expression['key']} is {advice}"
