"""`Both`: sends the same request to upstream and to kubette. Every comparison of the API goes through it."""

import json

from kubette.api.requests import APPLY_PATCH, MERGE_PATCH, Request
from tests.support.polling import eventually_equal
from tools.fuzz.answers import ask, differences
from tools.fuzz.session import resource_of

DRY_RUN = {"dryRun": "All"}
_VOLATILE = ("uid", "resourceVersion", "creationTimestamp", "time", "lastTransitionTime", "continue")


def stable(value):
    """Without what differs between two servers, for objects that come in no answer, such as a webhook's review."""
    if isinstance(value, dict):
        return {key: stable(item) for key, item in value.items() if key not in _VOLATILE}
    if not isinstance(value, list):
        return value
    items = [stable(item) for item in value]
    if items and isinstance(items[0], dict) and "fieldsV1" in items[0]:  # they are ordered by time
        items.sort(key=lambda entry: json.dumps(entry, sort_keys=True))
    return items


class Both:
    """Works in the namespace of a `tools.fuzz` session. A pair of answers has upstream's first."""

    def __init__(self, running):
        self.running, self.namespace = running, running.namespace
        self.upstream, self.kubette = self.clients = running.clients
        self.define = running.define

    async def answers(self, request):
        return [await ask(client, request) for client in self.clients]

    async def differences(self, requests, *, messages=False):
        """Sends the requests, which are given by a label, in order. Returns a line for each difference."""
        return [
            f"{label}: {kind}: {detail}"
            for label, request in requests.items()
            for kind, detail in differences(*await self.answers(request), messages=messages)
        ]

    def request(self, verb, resource, name="", subresource="", body=None, patch_type=MERGE_PATCH, **options):
        request = Request(verb, resource.group, resource.version, resource.plural, "", name, subresource, body, options)
        request.namespace = self.namespace if resource.namespaced else ""
        request.patch_type = patch_type if verb == "patch" else ""
        return request

    def dry_create(self, obj):
        """The request, for a built-in kind."""
        return self.request("create", resource_of(obj), body=obj, **DRY_RUN)

    async def ask(self, *request, **options):
        return await self.answers(self.request(*request, **options))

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


def applying(widget, **options):
    """The request that applies a cluster-scoped Widget. Upstream holds back a create of a new kind for two seconds."""
    group, version = widget["apiVersion"].split("/")
    options = {"fieldManager": "test", **options}
    return Request("patch", group, version, "widgets", "", widget["metadata"]["name"], "", widget, options, APPLY_PATCH)
