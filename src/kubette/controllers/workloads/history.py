"""The history of a workload's pod templates, with ControllerRevisions in the form that `kubectl rollout` reads.

Templates are told apart by content and never by hash, so that history written by another cluster is recognised.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from typing import Any, cast

import msgspec

from kubette.api.errors import AlreadyExists
from kubette.api.memo import by_identity
from kubette.api.objects import (
    EMPTY,
    Obj,
    annotations_of,
    controller_of,
    dig,
    is_terminating,
    key_of,
    name_of,
    uid_of,
    with_value,
)
from kubette.api.resources import CONTROLLER_REVISIONS
from kubette.api.types import ControllerRevision, PodTemplateSpec
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.dependents import Dependents, dependent_of
from kubette.tasks.randomness import SUFFIX_ALPHABET

HASH_LABEL = "pod-template-hash"
# Stored history may predate a default. Leaving a field out, or at this value, is the same template.
_POD_DEFAULTS: Obj = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER_DEFAULTS: Obj = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_METADATA_DEFAULTS: Obj = {"labels": {}, "annotations": {}}
# Before 1.34 every nested metadata, such as an ephemeral volume's, had this.
_NO_CREATION_TIME = re.compile(rb',"creationTimestamp":null|"creationTimestamp":null,?')
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def same_template(one: Obj, other: Obj) -> bool:
    return one is other or _content(one) == _content(other)


def template_hash(template: Obj, collisions: int) -> str:
    """Shaped like upstream's hashes, with other values."""
    number = zlib.crc32(_content(template) + b"%d" % collisions)
    return "".join(SUFFIX_ALPHABET[ord(digit) % len(SUFFIX_ALPHABET)] for digit in str(number))


def with_sorted_keys(value: Obj) -> Any:
    return msgspec.json.decode(_encode_sorted(value))


@by_identity
def _content(template: Obj) -> bytes:
    metadata = dict(template.get("metadata") or {})
    metadata["labels"] = {key: value for key, value in (metadata.get("labels") or {}).items() if key != HASH_LABEL}
    spec = _without(template.get("spec") or EMPTY, _POD_DEFAULTS)
    if account := spec.pop("serviceAccount", None):
        spec.setdefault("serviceAccountName", account)
    for key in ("containers", "initContainers"):
        spec[key] = [_without(container, _CONTAINER_DEFAULTS) for container in spec.get(key, ())]
    return _NO_CREATION_TIME.sub(b"", _encode_sorted([_without(metadata, _METADATA_DEFAULTS), spec]))


def _without(fields: Obj, defaults: Obj) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None and value != defaults.get(key)}


REVISION_LABEL = "controller-revision-hash"


@by_identity
def template_in(revision: ControllerRevision) -> PodTemplateSpec:
    """Empty if its data holds none."""
    try:
        template = dict(dig(revision, "data", "spec", "template"))
        template.pop("$patch", None)
        template_hash(template, 0)
    except (AttributeError, TypeError, ValueError):  # the server does not look inside the data
        return {}
    return cast(PodTemplateSpec, template) if template.get("spec") else {}


def _records(revision: ControllerRevision, owner: Obj) -> bool:
    return same_template(template_in(revision), owner["spec"]["template"])


class Revisions(Dependents[ControllerRevision]):
    def __init__(self, workload: Workload[Any], hash_label: str, *, max_prefix: int) -> None:
        super().__init__(workload, CONTROLLER_REVISIONS)
        self._hash_label, self._max_prefix = hash_label, max_prefix

    async def history(self, owner: Obj) -> tuple[list[ControllerRevision], list[ControllerRevision]]:
        """The revisions of other templates and those of the present one, each oldest first.

        The present template has at least one, made or renumbered to be the latest, unless the owner is being deleted.
        """
        ordered = sorted(await self.claim(owner), key=lambda each: (each["revision"], name_of(each)))
        old = [each for each in ordered if not _records(each, owner)]
        matching = [each for each in ordered if _records(each, owner)]
        number = old[-1]["revision"] + 1 if old else 1
        if is_terminating(owner):
            return old, matching
        if not matching:
            return old, [await self._record(owner, number)]
        if matching[-1]["revision"] < number:
            matching[-1] = await self.update(owner, with_value(matching[-1], ("revision",), number))
        return old, matching

    async def _record(self, owner: Obj, number: int) -> ControllerRevision:
        template, collisions = owner["spec"]["template"], dig(owner, "status", "collisionCount") or 0
        digest = template_hash(template, collisions)
        metadata = {
            "name": f"{name_of(owner)[: self._max_prefix]}-{digest}",
            "labels": {**(dig(template, "metadata", "labels") or {}), self._hash_label: digest},
            "annotations": annotations_of(owner),
        }
        # kubectl compares these bytes with its own encoding, whose keys are sorted.
        data = with_sorted_keys({"spec": {"template": {**template, "$patch": "replace"}}})
        draft = dependent_of(owner, CONTROLLER_REVISIONS, metadata, data=data, revision=number)
        try:
            return await self.create(owner, draft)
        except AlreadyExists:
            holder = await self._client.get(CONTROLLER_REVISIONS, *key_of(draft))
            # An orphan that records this template is adopted as soon as the cache shows it.
            if not _records(holder, owner) or dig(controller_of(holder), "uid") not in (None, uid_of(owner)):
                await self._workload.write_status(owner, {**owner["status"], "collisionCount": collisions + 1})
            raise

    async def trim(self, owner: Obj, unused: Sequence[ControllerRevision], *, in_use: int = 0) -> None:
        """Delete the oldest of `unused`, until they and those in use are within the owner's history limit."""
        excess = len(unused) + in_use - owner["spec"].get("revisionHistoryLimit", 10)
        for revision in unused[: max(excess, 0)]:
            await self.delete(owner, revision)
