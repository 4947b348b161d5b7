"""Sends the same request to kubette and to upstream, and gives both answers in a form that can be compared."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

from kubette.api.errors import ApiError
from kubette.api.requests import APPLY_PATCH, MERGE_PATCH, Request
from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from tests.support.polling import eventually_equal
from tools.fuzz.answers import ask, differences

DRY_RUN = {"dryRun": "All"}
_VOLATILE = ("uid", "resourceVersion", "creationTimestamp", "time", "lastTransitionTime", "continue")


def stable(value):
    if isinstance(value, dict):
        return {key: stable(item) for key, item in value.items() if key not in _VOLATILE}
    if not isinstance(value, list):
        return value
    items = [stable(item) for item in value]
    if items and isinstance(items[0], dict) and "fieldsV1" in items[0]:  # ordered by time, and our clock is frozen
        items.sort(key=lambda entry: json.dumps(entry, sort_keys=True))
    return items


async def answer(client, request, *, messages):
    request = replace(request, warnings=[])
    try:
        return {"body": stable((await client.send(request)).body), "warnings": sorted(request.warnings)}
    except ApiError as error:
        keys = ("field", "reason", "message")[: 3 if messages else 2]
        causes = {tuple(cause.get(key, "") for key in keys) for cause in (error.details or {}).get("causes", ())}
        return {"code": error.code, "reason": error.reason, "causes": sorted(causes)}


class Pair:
    def __init__(self, plane, upstream):
        self.plane, self.upstream = plane, upstream

    async def answers(self, request, *, messages=False):
        """Ours, then upstream's."""
        return [await answer(client, request, messages=messages) for client in (self.plane.client, self.upstream)]

    async def dry_create(self, obj, plural, *, messages=False):
        group, version = obj["apiVersion"].split("/")
        return await self.answers(
            Request("create", group, version, plural, body=obj, options=DRY_RUN), messages=messages
        )

    async def apply(self, obj, plural, *, messages=False, **options):
        """Upstream holds back a plain create of a new kind for two seconds."""
        group, version = obj["apiVersion"].split("/")
        request = Request("patch", group, version, plural, "", obj["metadata"]["name"], "", obj, patch_type=APPLY_PATCH)
        return await self.answers(replace(request, options={"fieldManager": "test", **options}), messages=messages)

    async def define(self, crd):
        """Returns once both serve it."""
        await self.plane.create(crd)
        await self.plane.settle()
        await self.upstream.create(CUSTOM_RESOURCE_DEFINITIONS, crd)
        spec = crd["spec"]
        listing = Request("list", spec["group"], spec["versions"][0]["name"], spec["names"]["plural"])
        while "body" not in await answer(self.upstream, listing, messages=False):
            await asyncio.sleep(0.05)


class Both:
    """Requests about built-in kinds, in the namespace of a `tools.fuzz` session."""

    def __init__(self, running):
        self.namespace = running.namespace
        self._clients = running.upstream, running.kubette

    async def ask(self, verb, resource, name="", subresource="", body=None, patch_type=MERGE_PATCH, **options):
        request = Request(verb, resource.group, resource.version, resource.plural, "", name, subresource, body, options)
        request.namespace = self.namespace if resource.namespaced else ""
        request.patch_type = patch_type if verb == "patch" else ""
        return [await ask(client, request) for client in self._clients]

    async def __call__(self, *request, **options):
        """Upstream's answer, once ours is found to be the same."""
        theirs, ours = await self.ask(*request, **options)
        assert not list(differences(theirs, ours, messages=True))
        if theirs.code >= 400 and theirs.code != 422:
            assert ours.body == theirs.body
        return theirs

    async def until_agreed(self, *request, **options):
        """Repeats a dry run until upstream's admission, which reads informers, has caught up and answers as ours."""

        async def answers():
            return [(each.summary, each.warnings) for each in await self.ask(*request, dryRun="All", **options)]

        await eventually_equal(answers)


@asynccontextmanager
async def paired(plane, kubeconfig):
    client = HttpClient(load_connection(kubeconfig), plane.scope)
    try:
        yield Pair(plane, client.named("test"))
    finally:
        await client.close()
