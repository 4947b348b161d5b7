"""Compares the objects that two runs end with.

Two correct runs never end with equal objects: names are generated, and UIDs, times and addresses are drawn afresh.
What the cluster draws is masked by rule. What the program draws is learnt from the runs with no fault: a name or a
field that differs between those is not compared. Objects whose names are masked are compared as a group.
"""

from __future__ import annotations

import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kubette.api.objects import Obj, controller_of, has_condition, name_of, namespace_of, uid_of
from kubette.store import Cache
from kubette.testing.external.interceptor import ROUTINE

GENERATED = "<generated>"
MAX_VALUE_LENGTH = 100
# Only the cluster writes these unless a test does, and they follow from the pods and Services that are compared.
_DERIVED = ("endpoints", "ipaddresses", "nodes", "volumeattachments")
# These count the writes and rollouts on the way to a state, of which a correct operator may make more or fewer.
_HISTORY = re.compile(
    r"metadata\.(resourceVersion|generation|managedFields.*|annotations\.(deployment\.kubernetes\.io/revision"
    r"|deprecated\.daemonset\.template\.generation))|status\.conditions\[.*\]\.observedGeneration"
)
_DRAWN_FIELDS = re.compile(r"spec\.(nodeName|claimRef\.resourceVersion|(ports\[\d+\]\.n|healthCheckN)odePort)")
_DRAWN_VALUES = {
    "<uid>": re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "<time>": re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?"),
    "<address>": re.compile(r"\b(10\.(96|244)|127\.\d+)\.\d+\.\d+\b"),
    "<node>": re.compile(r"\bnode-\d+\b"),
    "<zone>": re.compile(r"\bzone-[a-c]\b"),
    "kube-api-access-<generated>": re.compile(r"kube-api-access-\w{5}"),
}
_EPOCH_TIME = re.compile(r"\b(\d{10})(\d{3}){0,3}(\.\d+)?\b")
_DAY = 86400
Fields = Mapping[str, str]  # by path, as JSON text


class Name(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def final_objects(cache: Cache, written: Collection[str]) -> list[Obj]:
    """All but those that a built-in controller keeps for an owner, such as a Deployment's old ReplicaSets."""
    found = []
    for collection in cache.collections():
        if (plural := collection.partition(".")[0]) not in ROUTINE:
            for obj in cache.list(collection):
                if uid_of(obj) in written or not (plural in _DERIVED or controller_of(obj)):
                    found.append(obj)
    return found


class Baseline:
    """What the runs with no fault have in common."""

    def __init__(self, runs: Sequence[Sequence[Obj]]) -> None:
        names = [set(map(_name, objects)) for objects in runs]
        self._fixed = set.intersection(*names)
        self._kinds_with_drawn_names = {name.kind for name in set.union(*names) - self._fixed}
        self._expected, *others = map(self._groups, runs)
        self.varying: dict[Name, set[str]] = defaultdict(set)
        self._optional: dict[Name, set[str]] = defaultdict(set)
        for groups in others:
            for name in self._expected.keys() & groups.keys():
                ours, theirs = self._expected[name], groups[name]
                for path in {path for fields in (*ours, *theirs) for path in fields}:
                    left, right = _values(ours, path), _values(theirs, path)
                    if left != right:
                        (self.varying if left.total() == right.total() else self._optional)[name].add(path)

    def uncompared(self) -> list[str]:
        both = (*self.varying.items(), *self._optional.items())
        return sorted({f"{name}: {path}" for name, paths in both for path in paths})

    def differences(self, objects: Sequence[Obj]) -> list[str]:
        found, lines = self._groups(objects), []
        for name in sorted(self._expected.keys() | found.keys()):
            expected, actual = (self._comparable(name, groups.get(name, ())) for groups in (self._expected, found))
            if len(expected) != len(actual):
                lines.append(f"{name}: {_count(len(actual))}, but {_count(len(expected))} with no fault")
                continue
            missing = [fields for fields in expected if actual.count(fields) < expected.count(fields)]
            extra = [fields for fields in actual if expected.count(fields) < actual.count(fields)]
            for before, after in zip(missing, extra, strict=False):
                for path in sorted(before.keys() | after.keys()):
                    if before.get(path) != after.get(path):
                        here, there = (_shown(name, path, fields.get(path)) for fields in (after, before))
                        lines.append(f"{name}: {path} is {here}, but {there} with no fault")
        return lines

    def _comparable(self, name: Name, group: Sequence[Fields]) -> list[Fields]:
        varying, optional = self.varying.get(name, ()), self._optional.get(name, ())
        masked = [
            {path: '"<varies>"' if path in varying else value for path, value in fields.items() if path not in optional}
            for fields in group
        ]
        return sorted(masked, key=lambda fields: sorted(fields.items()))

    def _groups(self, objects: Sequence[Obj]) -> dict[Name, list[Fields]]:
        drawn = [name_of(obj) for obj in objects if self._has_drawn_name(obj)]
        # Longest first, since one generated name can be the prefix of another.
        names = re.compile(rf"(?<![a-z0-9])({'|'.join(map(re.escape, sorted(drawn, key=len, reverse=True)))})\b")
        # A UID that names a live object is told apart from one that names a deleted object.
        live = {uid_of(obj): f"<uid of a {obj['kind']}>" for obj in objects if uid_of(obj) and "kind" in obj}

        def mask(text: str) -> str:
            text = names.sub(GENERATED, text) if drawn else text
            text = _DRAWN_VALUES["<uid>"].sub(lambda uid: live.get(uid[0], uid[0]), text)
            for token, pattern in _DRAWN_VALUES.items():
                text = pattern.sub(token, text)
            return _EPOCH_TIME.sub(lambda one: "<time>" if abs(int(one[1]) - time.time()) < _DAY else one[0], text)

        groups: dict[Name, list[Fields]] = defaultdict(list)
        for obj in objects:
            kind, namespace, name = _name(obj)
            fields = {
                mask(path): '"<drawn>"'
                if _DRAWN_FIELDS.fullmatch(path)
                else mask(json.dumps(value, ensure_ascii=False))
                for path, value in _leaves(_essentials(obj), "")
                if not _HISTORY.fullmatch(path)
            }
            groups[Name(kind, mask(namespace), GENERATED if name in drawn else name)].append(fields)
        return dict(groups)

    def _has_drawn_name(self, obj: Obj) -> bool:
        name = _name(obj)
        return name not in self._fixed and (
            name.kind in self._kinds_with_drawn_names or "generateName" in obj["metadata"]
        )


def _name(obj: Obj) -> Name:
    return Name(obj.get("kind", ""), namespace_of(obj), name_of(obj))


def _essentials(obj: Obj) -> Obj:
    status = obj.get("status")
    if not isinstance(status, Mapping):
        return obj
    if (obj.get("apiVersion"), obj.get("kind")) == ("v1", "Pod"):
        status = {"phase": status.get("phase"), "ready": has_condition(obj, "Ready")}
    elif "observedGeneration" in status:
        is_current = status["observedGeneration"] == obj["metadata"].get("generation")
        status = {**status, "observedGeneration": "<current>" if is_current else "<earlier>"}
    return {**obj, "status": status}


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Empty maps and lists have no leaves, so they equal absent ones."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _leaves(child, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, child in enumerate(sorted(value) if path == "metadata.finalizers" else value):
            is_condition = path.endswith(".conditions") and isinstance(child, Mapping)
            yield from _leaves(child, f"{path}[{child.get('type', index) if is_condition else index}]")
    else:
        yield path, value


def _values(group: Sequence[Fields], path: str) -> Counter[str]:
    return Counter(fields[path] for fields in group if path in fields)


def _count(number: int) -> str:
    return {0: "there is none", 1: "there is one"}.get(number, f"there are {number}")


def _shown(name: Name, path: str, value: str | None) -> str:
    if value is None:
        return "absent"
    if name.kind == "Secret" and path.startswith(("data.", "metadata.annotations.")):
        return "another value"
    return value if len(value) <= MAX_VALUE_LENGTH else f"{value[:MAX_VALUE_LENGTH]}..."
