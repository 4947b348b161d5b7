"""Writes a dump of a live cluster. It only lists, a page at a time, and never asks for a Secret or a ConfigMap."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from kubette.api import resources
from kubette.api.client import Client
from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Obj, with_value
from kubette.api.resource import Resource
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import Connection
from kubette.planner.dumps.dump import RELEVANT
from kubette.planner.dumps.loading import INERT, LEFT_OUT
from kubette.planner.dumps.notes import Notes
from kubette.planner.dumps.reading import Progress
from kubette.tasks import Scope

PAGE_SIZE = 500
ENVIRONMENT_ANNOTATION = "kubette.dev/environment"
_NAMED_ONLY = [resource for resource, meaning in LEFT_OUT.items() if meaning]  # a plan only warns of these
_ESSENTIAL = (resources.NODES, resources.PODS)
_CONTAINER_LISTS = ("containers", "initContainers", "ephemeralContainers")


async def take_snapshot(connection: Connection, path: Path | None, progress: Progress) -> tuple[int, list[str]]:
    """Returns the number of objects, and what is missing. Without a path it goes to standard output."""
    scope, notes, scrubber, count = Scope(), Notes(), Scrubber(), 0
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((client := HttpClient(connection, scope)).close)
        stack.push_async_callback(scope.stop)
        file = stack.enter_context(_output(path))
        # Owners come before their pods, whose revisions then exist however a rollout goes on meanwhile.
        for resource in (*RELEVANT, *INERT, *_NAMED_ONLY):
            async for obj in _listed(client.named("kubette-snapshot"), resource, notes):
                if resource in _NAMED_ONLY:
                    obj = {**resource_header(resource), "metadata": {"name": obj["metadata"]["name"]}}
                file.write(b",\n" if count else b'{"apiVersion":"v1","kind":"List","items":[\n')
                file.write(msgspec.json.encode(scrubber.scrubbed(obj)))
                if (count := count + 1) % PAGE_SIZE == 0:
                    progress(f"Listing {resource.plural}", count, 0)
        file.write(b"\n]}\n" if count else b'{"apiVersion":"v1","kind":"List","items":[]}\n')
    return count, notes.lines()


def resource_header(resource: Resource[Any]) -> Obj:
    return {"apiVersion": resource.api_version, "kind": resource.kind}


async def _listed(client: Client, resource: Resource[Any], notes: Notes) -> AsyncIterator[Obj]:
    options = {"limit": str(PAGE_SIZE)}
    while True:
        try:
            page = await client.call("list", resource, options=options)
        except ApiError as error:
            if error.code in (403, 404) and resource not in _ESSENTIAL:
                why = "you may not list them" if error.code == 403 else "the cluster does not serve them"
                notes.add(f"Left out, since {why}", resource.qualified_name)
                return
            raise InputError(f"cannot list {resource.qualified_name}: {error}") from None
        for obj in page["items"]:
            yield obj
        if not (token := page["metadata"].get("continue")):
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


class Scrubber:
    """Removes environment values, and the copies of whole objects that tools keep in annotations."""

    def __init__(self) -> None:
        self._environments: dict[bytes, int] = {}

    def scrubbed(self, value: Any) -> Any:
        if type(value) is list:
            return [self.scrubbed(item) for item in value]
        if type(value) is not dict:
            return value
        result = {key: self.scrubbed(item) for key, item in value.items() if key != "managedFields"}
        if type(annotations := result.get("annotations")) is dict:
            result["annotations"] = {key: text for key, text in annotations.items() if not _may_hold_copy(key, text)}
        spec = result.get("spec")
        if type(spec) is dict and "containers" in spec and (values := _pop_values(spec)) and "kind" not in result:
            # Templates that differed only in these must still differ, or an old revision would pass for the newest.
            digest = hashlib.sha256(msgspec.json.encode(values)).digest()
            number = self._environments.setdefault(digest, len(self._environments) + 1)
            return with_value(result, ("metadata", "annotations", ENVIRONMENT_ANNOTATION), str(number))
        return result


def _may_hold_copy(key: str, text: object) -> bool:
    is_known = any(word in key for word in ("last-applied", "/applied", "/original"))
    return is_known or any(mark in str(text) for mark in ('"env"', '\\"env\\"', "env:"))


def _pop_values(spec: Obj) -> list[str]:
    containers = [container for field in _CONTAINER_LISTS for container in spec.get(field) or ()]
    values = [variable.pop("value", "") for container in containers for variable in container.get("env") or ()]
    return values if any(values) else []
