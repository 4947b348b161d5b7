"""Finds the nodes and objects that a question names, in the ways that kubectl takes."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from kubette.api.errors import InputError
from kubette.api.objects import Key, Obj, key_text, labels_of, name_of
from kubette.api.pods import ZONE_LABEL
from kubette.api.resource import Resource
from kubette.api.resources import NODES
from kubette.api.selectors import parse_labels
from kubette.cluster.api.lookup import is_named
from kubette.controllers.nodes.taints import is_down
from kubette.planner.dumps.dump import Dump
from kubette.planner.dumps.notes import some


class Target(NamedTuple):
    resource: Resource[Any]
    key: Key

    def __str__(self) -> str:
        return f"{self.resource.kind} {key_text(self.key)}"


def nodes_named(dump: Dump, texts: Sequence[str]) -> list[str]:
    """Each text is a name, several with commas, or a label selector."""
    return list(dict.fromkeys(name for text in texts for name in _nodes(dump, text.strip())))


def _nodes(dump: Dump, text: str) -> list[str]:
    nodes = dump[NODES]
    names = [name.strip().removeprefix("node/").removeprefix("nodes/") for name in text.split(",")]
    if not (unknown := [name for name in names if ("", name) not in nodes]):
        return names
    is_selector = any(sign in text for sign in "=!(")
    try:
        selector = parse_labels(text)
    except ValueError as error:
        if is_selector:
            raise InputError(f"cannot read the node selector {text!r}: {error}") from None
    else:
        if text and (found := sorted(key[1] for key, node in nodes.items() if selector.matches(labels_of(node)))):
            return found
    if is_selector:
        raise InputError(f"no node in the dump matches {text!r}")
    raise InputError(f"the dump has no node {unknown[0]!r}{did_you_mean(unknown[0], (key[1] for key in nodes))}")


def zone_of(node: Obj) -> str:
    labels = labels_of(node)
    return labels.get(ZONE_LABEL) or labels.get("failure-domain.beta.kubernetes.io/zone", "")


def lost_zones(dump: Dump, selectors: Sequence[str], failing: Collection[str]) -> set[str]:
    """Those with no node left. The failure of a zone's only node, or of a cluster's only zone, must name the zone."""
    is_gone: defaultdict[str, list[bool]] = defaultdict(list)
    for node in dump.all(NODES):
        is_gone[zone_of(node)].append(name_of(node) in failing or is_down(node))
    is_named = any(word in text for text in selectors for word in ("/zone", "/region"))
    return {
        zone
        for zone, gone in is_gone.items()
        if zone and all(gone) and (is_named or (len(gone) > 1 and len(is_gone) > 1))
    }


def object_named(known: Iterable[Target], resources: Sequence[Resource[Any]], text: str, namespace: str) -> Target:
    """From KIND/NAME, with a namespace before or after the kind if need be."""
    words = text.split("/")
    if len(words) == 3:
        is_kind_first = any(is_named(each, words[0]) for each in resources)
        namespace = words.pop(1 if is_kind_first else 0)
    if len(words) != 2:
        raise InputError(f"cannot read {text!r}: expected KIND/NAME or KIND/NAMESPACE/NAME")
    kind, name = words
    if (resource := next((each for each in resources if is_named(each, kind)), None)) is None:
        raise InputError(f"cannot use {text!r}: the kind must be one of {', '.join(e.singular for e in resources)}")
    keys = [each.key for each in known if each.resource is resource]
    if namespace and resource.namespaced:
        keys = [key for key in keys if key[0] == namespace]
    found = list(dict.fromkeys(key for key in keys if key[1] == name))
    if not found:
        place = f" in namespace {namespace!r}" if namespace and resource.namespaced else ""
        hint = did_you_mean(name, (key[1] for key in keys))
        raise InputError(f"the dump has no {resource.kind} {name!r}{place}{hint}")
    if len(found) > 1 and ("default", name) not in found:
        places = some([key[0] for key in found])
        raise InputError(f"there is a {resource.kind} {name!r} in {places}: choose one with --namespace")
    return Target(resource, found[0] if len(found) == 1 else ("default", name))


def targets_in(dump: Dump, resources: Iterable[Resource[Any]]) -> Iterable[Target]:
    return (Target(resource, key) for resource in resources for key in dump[resource])


def did_you_mean(name: str, names: Iterable[str]) -> str:
    alike = (other for other in names if other[:1] == name[:1])  # comparing with all would be slow
    return "".join(f" (did you mean {close}?)" for close in difflib.get_close_matches(name, alike, 1, 0.75))
