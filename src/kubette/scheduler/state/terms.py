"""Affinity terms, parsed into values that can key a cache."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY
from kubette.api.selectors import Requirement, Selector, requirements_of
from kubette.api.types import Affinity, NodeSelector, NodeSelectorTerm, PodAffinityTerm, PodSpec

REQUIRED: Final = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED: Final = "preferredDuringSchedulingIgnoredDuringExecution"


class PodTerm(NamedTuple):
    key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None
    required: bool
    weight: int  # negative for anti-affinity; a required term weighs 1

    def matches(self, namespace: str, namespace_labels: Mapping[str, str], labels: Mapping[str, str]) -> bool:
        return (
            namespace in self.namespaces
            or (self.namespace_selector is not None and self.namespace_selector.matches(namespace_labels))
        ) and self.selector.matches(labels)


def pod_terms(affinity: Affinity, namespace: str) -> tuple[PodTerm, ...]:
    parsed = _terms_by_namespace(affinity)
    if (terms := parsed.get(namespace)) is None:
        terms = parsed[namespace] = _shared(tuple(_parse_pod_terms(affinity, namespace)))
    return terms


@by_identity
def _terms_by_namespace(affinity: Affinity) -> dict[str, tuple[PodTerm, ...]]:
    return {}


@functools.lru_cache(maxsize=4096)
def _shared(terms: tuple[PodTerm, ...]) -> tuple[PodTerm, ...]:
    return terms


def _parse_pod_terms(affinity: Affinity, namespace: str) -> Iterator[PodTerm]:
    weights: dict[PodTerm, int] = {}  # a term that is given twice becomes one, with twice the weight
    for section, sign in ((affinity.get("podAffinity", EMPTY), 1), (affinity.get("podAntiAffinity", EMPTY), -1)):
        given = [(term, True, 1) for term in section.get(REQUIRED, ())]
        given += [(each["podAffinityTerm"], False, each["weight"]) for each in section.get(PREFERRED, ())]
        for term, required, weight in given:
            parsed = _pod_term(term, namespace, required, sign)
            weights[parsed] = weights.get(parsed, 0) + sign * weight
    return (term._replace(weight=weight) for term, weight in weights.items())


def _pod_term(term: PodAffinityTerm, namespace: str, required: bool, weight: int) -> PodTerm:
    by_label = Selector.from_spec(term["namespaceSelector"]) if "namespaceSelector" in term else None
    names = tuple(term.get("namespaces") or (() if by_label else (namespace,)))
    return PodTerm(
        term["topologyKey"], Selector.from_spec(term.get("labelSelector")), names, by_label, required, weight
    )


class NodeTerm(NamedTuple):
    """All of its requirements must hold."""

    labels: tuple[Requirement, ...]
    names: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return all(each.matches(labels) for each in self.labels) and all(
            each.matches({each.key: name}) for each in self.names
        )


NodeTerms = tuple[NodeTerm, ...]  # any one of them must match


def node_term(term: NodeSelectorTerm) -> NodeTerm | None:
    """None for an empty term, which matches no node."""
    labels, names = requirements_of(term.get("matchExpressions")), requirements_of(term.get("matchFields"))
    return NodeTerm(tuple(labels), tuple(names)) if labels or names else None


def node_terms(selector: NodeSelector) -> NodeTerms:
    return tuple(filter(None, map(node_term, selector.get("nodeSelectorTerms") or ())))


def required_node_terms(spec: PodSpec) -> NodeTerms | None:
    """The pod's nodeSelector and required node affinity in one, or None if any node will do."""
    required = spec.get("affinity", EMPTY).get("nodeAffinity", EMPTY).get(REQUIRED)
    if required is None and not spec.get("nodeSelector"):
        return None
    fixed = tuple(Requirement(key, "In", (value,)) for key, value in spec.get("nodeSelector", EMPTY).items())
    if required is None:
        return (NodeTerm(fixed),)
    return tuple(NodeTerm(fixed + term.labels, term.names) for term in node_terms(required))


def any_matches(terms: NodeTerms, name: str, labels: Mapping[str, str]) -> bool:
    return any(term.matches(name, labels) for term in terms)
