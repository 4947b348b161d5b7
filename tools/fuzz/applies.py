"""Stories of server-side apply: three managers apply, force, update and patch one object, on both servers.

A story draws its requests from a `Subject`, whose few values make the managers meet often. After each request the two
answers must be equal, managedFields included, and both servers must agree on whether anything was stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from kubette.api.errors import ApiError
from kubette.api.objects import Obj, dig, with_metadata, with_value
from kubette.api.requests import APPLY_PATCH, MERGE_PATCH, STRATEGIC_PATCH, Request
from kubette.fieldmanager.json_patch import merge_patch
from tools.fuzz.answers import ask, differences
from tools.fuzz.session import Session
from tools.fuzz.subjects import Subject, drawn

MANAGERS = ("one", "two", "three")
_LONG_AGO = "2020-01-01T00:00:00Z"
_ACTIONS = {"apply": 8, "force": 5, "update": 2, "merge": 2, "strategic": 1, "again": 2, "disown": 0.3}


@dataclass
class _Story:
    running: Session
    subject: Subject
    name: str
    random: Random
    told: list[str]
    last: Request | None = None
    stored: Sequence[Obj | None] = (None, None)  # upstream's object and ours
    ended: bool = False

    async def step(self) -> None:
        request = await self._draw()
        self.told.append(f"{request.version} {request.verb} {request.subresource} {request.patch_type} "
                         f"{request.options} {request.body}")  # fmt: skip
        answers, changed, after = [], [], []
        for client, before in zip(self.running.clients, self.stored, strict=True):
            sent = request
            if request.verb == "update" and before:
                sent = replace(request, body=with_metadata(request.body, resourceVersion=_revision(before)))
            answers.append(await ask(client, sent))
            current = await self._read(client, request)
            changed.append(_revision(current) != _revision(before))
            after.append(await self._aged(client, request, current) if current and changed[-1] else current)
        found = dict(differences(*answers, messages=True))
        if not found and changed[0] != changed[1]:
            found["stored a change" if changed[1] else "stored no change"] = ""
        self.running.report.add(answers[0].code, found, "\n  ".join([self.name, *self.told]), len(self.told))
        self.stored, self.last, self.ended = after, request, bool(found)

    async def _aged(self, client: Any, request: Request, obj: Obj) -> Obj | None:
        """Dates the managedFields back, so that a new time shows however fast the requests come."""
        entries = obj["metadata"].get("managedFields", ())
        aged = [{**entry, "time": _LONG_AGO} if "time" in entry else entry for entry in entries]
        patch = replace(request, verb="patch", subresource="", options={}, patch_type=MERGE_PATCH)
        for prefix in ("a", None):  # a write that changes only times is ignored
            await ask(client, replace(patch, body={"metadata": {"managedFields": aged, "generateName": prefix}}))
        return await self._read(client, request)

    async def clean_up(self) -> None:
        """Without its finalizers the object goes with its namespace or its CRD."""
        if self.last:
            body = {"metadata": {"finalizers": None}}
            release = replace(self.last, verb="patch", subresource="", body=body, options={}, patch_type=MERGE_PATCH)
            await ask(self.running.upstream, release)

    async def _read(self, client: Any, request: Request) -> Obj | None:
        get = replace(request, verb="get", subresource="", body=None, options={}, patch_type="")
        try:
            return (await client.send(get)).body
        except ApiError:
            return None

    async def _draw(self) -> Request:
        random, subject = self.random, self.subject
        [action] = random.choices(list(_ACTIONS), list(_ACTIONS.values())) if self.stored[0] else ["apply"]
        if action == "again" and self.last and self.last.version in {each.rpartition("/")[2] for each in subject.forms}:
            return self.last
        api_version = random.choice(list(subject.forms))
        group, _, version = api_version.rpartition("/")
        subresource = random.choice(["", "", "", *subject.subresources]) if self.stored[0] else ""
        header = {"apiVersion": api_version, "kind": subject.kind}
        fields = drawn(subject.forms[api_version], random)
        if subresource == "scale":
            header = {"apiVersion": "autoscaling/v1", "kind": "Scale"}
            fields = drawn({"spec!": {"replicas": (1, 2, 3)}}, random)
        body = {**header, **fields, "metadata": {**(fields.get("metadata") or {}), "name": self.name}}
        options = {"fieldManager": random.choice(MANAGERS)} | ({"force": "true"} if action == "force" else {})
        if random.random() < 0.05:
            options["dryRun"] = "All"
        namespace = self.running.namespace
        request = Request("patch", group, version, subject.plural, namespace, self.name, subresource, body, options)
        if action == "update" and subresource != "scale" and (live := await self._read(self.running.upstream, request)):
            changed = merge_patch(live, body) if random.random() < 0.5 else _without_a_field(live, random)
            for key in ("clusterIP", "clusterIPs") if subject.kind == "Service" else ():  # each server has its own
                changed = with_value(changed, ("spec", key), None)
            return replace(request, verb="update", body=with_metadata(changed, uid=None, managedFields=None))
        if action == "disown" and not subresource:
            return replace(request, body={"metadata": {"managedFields": [{}]}}, patch_type=MERGE_PATCH)
        strategic = action == "strategic" and not subject.definition
        patch_type = APPLY_PATCH if action in ("apply", "force") else STRATEGIC_PATCH if strategic else MERGE_PATCH
        return replace(request, patch_type=patch_type)


def _revision(obj: Obj | None) -> str | None:
    return dig(obj, "metadata", "resourceVersion")


def _without_a_field(obj: Obj, random: Random) -> Obj:
    def paths(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for key, item in sorted(value.items()) if type(value) is dict else ():
            yield (*path, key)
            yield from paths(item, (*path, key))

    content = {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata")}
    return with_value(obj, random.choice([*paths(content, ()), ("metadata", "labels")]), None)


async def tell(running: Session, subject: Subject, seeds: Sequence[int], steps: int = 8) -> None:
    """One story for each seed. If the subject's CRD changes, that happens in the middle of them all."""
    stories = [
        _Story(running, subject, f"{subject.name}-{seed}", Random(f"{subject.name} {seed}"), []) for seed in seeds
    ]
    phases = [subject, subject.later] if subject.later else [subject]
    for phase in phases:
        if phase.definition:
            await running.define(phase.definition)
        for story in stories:
            story.subject = phase
            story.told += ["the CRD changes"] if phase is subject.later else []
            for _ in range(steps // len(phases)):
                if not story.ended:
                    await story.step()
    for story in stories:
        await story.clean_up()
