"""The ControllerRevisions of a StatefulSet or DaemonSet, in the form that `kubectl rollout` reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
from kubette.api.types import ControllerRevision
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.dependents import Dependents, dependent_of
from kubette.controllers.workloads.templates import same_template, template_hash, with_sorted_keys

REVISION_LABEL = "controller-revision-hash"


@by_identity
def template_in(revision: ControllerRevision) -> Obj:
    """Empty if its data holds none."""
    try:
        template = dict(dig(revision, "data", "spec", "template"))
        template.pop("$patch", None)
        template_hash(template, 0)
    except (AttributeError, TypeError, ValueError):  # the server does not look inside the data
        return EMPTY
    return template if template.get("spec") else EMPTY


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
            "labels": {**(dig(template, "metadata", "labels") or EMPTY), self._hash_label: digest},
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
