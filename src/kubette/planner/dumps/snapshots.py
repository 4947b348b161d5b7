"""Writes a dump of a live cluster.

It only lists, a page at a time, and never asks for a Secret or a ConfigMap. Each object keeps only the fields that a
plan reads. The rest of a pod template leaves a short salted digest, by which a manifest can be told to be unchanged.
"""

from __future__ import annotations

import contextlib
import gzip
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from kubette.api import resources
from kubette.api.client import Client
from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Obj, dig, with_value
from kubette.api.resource import Resource
from kubette.api.times import timestamp
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import Connection
from kubette.planner.dumps.dump import DEVICES, RELEVANT, decoded, template_of
from kubette.planner.dumps.fields import DIGEST_ANNOTATION, pruned, template_digest
from kubette.planner.dumps.loading import INERT, LEFT_OUT
from kubette.planner.dumps.notes import Notes
from kubette.planner.dumps.origin import SNAPSHOT_KEY, SNAPSHOT_VERSION, SnapshotRecord
from kubette.planner.dumps.sources import Progress
from kubette.registry.scalars import Mismatch
from kubette.tasks import Scope

PAGE_SIZE = 500
_NAMED_ONLY = [resource for resource, meaning in LEFT_OUT.items() if meaning]  # a plan only warns of these
_OPENING = b'{"apiVersion":"v1","kind":"List","items":[\n'
_ESSENTIAL = (resources.NODES, resources.PODS)
_TEMPLATE_PATHS = (("spec", "template"), ("data", "spec", "template"))  # of a workload, and of a ControllerRevision


async def take_snapshot(connection: Connection, path: Path | None, progress: Progress) -> tuple[int, list[str]]:
    """Returns the number of objects, and what is missing. Without a path it goes to standard output."""
    scope, notes, salt, count = Scope(), Notes(), secrets.token_hex(16), 0
    record = SnapshotRecord(SNAPSHOT_VERSION, timestamp(scope.now()), salt, [], [])
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((client := HttpClient(connection, scope)).close)
        stack.push_async_callback(scope.stop)
        file = stack.enter_context(_output(path))
        # Owners come before their pods, whose revisions then exist however a rollout goes on meanwhile.
        for resource in (*RELEVANT, *INERT, *_NAMED_ONLY):
            async for obj in _listed(client.named("kubette-snapshot"), resource, record, notes):
                file.write(b",\n" if count else _OPENING)
                file.write(msgspec.json.encode(_shareable(resource, obj, salt)))
                if (count := count + 1) % PAGE_SIZE == 0:
                    progress(f"Listing {resource.plural}", count, 0)
        ending = b'\n],"%s":%s}\n' % (SNAPSHOT_KEY.encode(), msgspec.json.encode(record))
        file.write(ending if count else _OPENING + ending)
    return count, notes.lines()


def _shareable(resource: Resource[Any], obj: Obj, salt: str) -> Obj:
    kept: Obj = pruned(resource, {**obj, "apiVersion": resource.api_version, "kind": resource.kind})
    for path in _TEMPLATE_PATHS:
        if dig(kept, *path, "spec"):
            template: Obj = {key: dig(obj, *path, key) for key in ("metadata", "spec")}
            with contextlib.suppress(Mismatch):  # then no manifest matches it, and each one rolls out
                template = template_of(decoded(resources.DAEMON_SETS, {"spec": {"template": template}}))
            digest = template_digest(template, salt)
            kept = with_value(kept, (*path, "metadata", "annotations", DIGEST_ANNOTATION), digest)
    return kept


async def _listed(client: Client, resource: Resource[Any], record: SnapshotRecord, notes: Notes) -> AsyncIterator[Obj]:
    options = {"limit": str(PAGE_SIZE)}
    while True:
        try:
            page = await client.call("list", resource, options=options)
        except ApiError as error:
            if error.code not in (403, 404) or resource in _ESSENTIAL:
                raise InputError(f"cannot list {resource.qualified_name}: {error}") from None
            why = "you may not list them" if error.code == 403 else "the cluster does not serve them"
            notes.add(f"Left out, since {why}", resource.qualified_name)
            if error.code == 403:
                record.refused.append(resource.kind)
            elif resource not in DEVICES:  # an older cluster may have them in a beta version
                record.listed.append(resource.kind)
            return
        for obj in page["items"]:
            yield obj
        if not (token := page["metadata"].get("continue")):
            record.listed.append(resource.kind)
            return
        options = {**options, "continue": token}


@contextlib.contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """A file takes the place of the old one only when it is whole, and only its owner can read it."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as stream:
                yield stream
            return
        with tempfile.TemporaryDirectory(prefix=".kubette-", dir=path.resolve().parent) as folder:
            (draft := Path(folder, "dump")).touch(0o600)
            with gzip.open(draft, "wb", 4) if path.suffix == ".gz" else draft.open("wb") as file:
                yield file
            draft.replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
