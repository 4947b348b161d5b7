"""Tells one story to kubette's controllers and to upstream's, and requires the same objects at each checkpoint.

A story is `async def story(stage)`. It runs here first, where `settle()` says exactly when all is quiet. Upstream
then has to reach each state that was recorded. Nothing says when upstream is quiet, so where kubette's controllers
left things as they were, and at the end of a story, upstream must also stay in that state for two seconds.

A story is told once, and any difference fails it, unless `upstream_races.py` names that difference.
"""

import asyncio
import difflib
import json
import re
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import pytest

from kubette.api.errors import AlreadyExists, Conflict, NotFound
from kubette.api.objects import dig, is_terminating, key_of, labels_of, name_of, with_metadata
from kubette.api.pods import is_active
from kubette.api.resource import built_ins
from kubette.api.resources import EVENTS, PODS
from kubette.api.times import timestamp
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from kubette.controllers.manager import start_controllers
from kubette.controllers.settings import Settings
from kubette.tasks import Scope
from tests.controllers.upstream_races import without_races
from tests.support.plane import running_plane
from tools import upstream

PATIENCE = 45  # real seconds for upstream to reach one checkpoint
POLL = 0.25
HOLD_SECONDS = 2
_HASH_LABELS = ("pod-template-hash", "controller.kubernetes.io/hash", "controller-revision-hash")
_MASKS = (
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", "TIME"),
    (r'"resourceVersion": "\d+"', '"resourceVersion": "N"'),
    (r"-[bcdfghjklmnpqrstvwxz2456789]{5}(?![-\w])", "-*"),
    (r"-\d{8}(?!\w)", "-MINUTE"),
)


def resource_of(obj):
    wanted = obj["apiVersion"], obj["kind"]
    return next(each for each in built_ins().values() if (each.api_version, each.kind) == wanted)


class Stage:
    """One namespace of one cluster, where the test plays user, scheduler and kubelet."""

    def __init__(self, client, scope, namespace):
        self.client, self.scope, self.namespace = client, scope, namespace

    async def open(self):
        await self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        with suppress(AlreadyExists):
            await self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})

    async def create(self, obj):
        """A status is written too."""
        resource = resource_of(obj)
        placed = with_metadata(obj, namespace=self.namespace) if resource.namespaced else obj
        created = await self.client.create(resource, placed)
        return await self.set_status(created, obj["status"]) if "status" in obj else created

    async def patch(self, obj, patch, **options):
        return await self.client.patch(resource_of(obj), *key_of(obj), patch, **options)

    async def set_status(self, obj, status):
        return await self.patch(obj, {"status": status}, subresource="status")

    async def current(self, obj):
        return await self.client.find(resource_of(obj), *key_of(obj))

    async def delete(self, obj, **options):
        return await self.client.delete(resource_of(obj), *key_of(obj), **options)

    async def list(self, resource, labels=""):
        return await self.client.list(resource, self.namespace if resource.namespaced else "", labels=labels)

    async def pods(self, labels=""):
        """The active ones."""
        return [pod for pod in await self.list(PODS, labels) if is_active(pod)]

    async def bind(self, pod, node="node"):
        """To the node that the pod is pinned to, if it is."""
        if "nodeName" not in pod["spec"]:
            pinned = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
            node = pinned["nodeSelectorTerms"][0]["matchFields"][0]["values"][0] if pinned else node
            binding = {
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": {"name": name_of(pod)},
                "target": {"name": node},
            }
            await self.client.call("create", PODS, *key_of(pod), "binding", binding)

    async def run(self, *pods, ready=True, node="node"):
        for pod in pods:
            await self.bind(pod, node)
            now = timestamp(self.scope.now())
            condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
            await self.set_status(pod, {"phase": "Running", "startTime": now, "conditions": [condition]})

    async def run_pending(self, labels=""):
        await self.run(*(pod for pod in await self.pods(labels) if pod["status"]["phase"] == "Pending"))

    async def end(self, *pods, code=0, conditions=()):
        for pod in pods:
            await self.bind(pod)
            now = timestamp(self.scope.now())
            state = {"terminated": {"exitCode": code, "finishedAt": now}}
            containers = [
                {"name": each["name"], "image": each["image"], "state": state} for each in pod["spec"]["containers"]
            ]
            status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": containers}
            await self.set_status(pod, status | {"conditions": [{"type": "Ready", "status": "False"}, *conditions]})

    async def reap(self):
        """Finish the deletion of pods, as their kubelet would."""
        for pod in filter(is_terminating, await self.list(PODS)):
            with suppress(NotFound, Conflict):
                await self.delete(pod, grace_seconds=0, uid=pod["metadata"]["uid"])


class _Checkpoint(NamedTuple):
    picture: list[str]
    stays_so: bool  # kubette's controllers wrote none of these resources since the checkpoint before


class _Observed(Stage):
    def __init__(self, client, scope, story):
        super().__init__(client, scope, story.__name__.replace("_", "-")[:63].strip("-"))
        self.story, self.hashes = story, {}

    async def tell(self):
        await self.open()
        await self.story(self)

    async def picture(self, resources, labels, events):
        """Texts of objects, with names, uids, hashes and times masked. Events are those about `resources`."""
        objects = [_in_order(obj) for resource in resources for obj in await self.list(resource, labels)]
        for obj in objects:
            template = dig(obj, "spec", "template") or dig(obj, "data", "spec", "template")
            for label in _HASH_LABELS:
                if template and label in labels_of(obj):
                    self.hashes[labels_of(obj)[label]] = f"HASH({template['spec']['containers'][0]['image']})"
        texts = [json.dumps(with_metadata(obj, managedFields=None), indent=1, sort_keys=True) for obj in objects]
        texts = [self._masked(text) for text in texts]
        if events:
            kinds = {resource.kind for resource in resources}
            about = [event for event in await self.list(EVENTS) if event["involvedObject"]["kind"] in kinds]
            texts += {self._masked(_event_line(event)) for event in about}
        return texts

    def _masked(self, text):
        for digest, mask in self.hashes.items():
            text = text.replace(digest, mask)
        for pattern, mask in _MASKS:
            text = re.sub(pattern, mask, text)
        return text


def _in_order(obj):
    """The endpoints of a slice have no fixed order."""
    return (
        {**obj, "endpoints": sorted(obj["endpoints"], key=lambda each: each["addresses"])}
        if obj.get("endpoints")
        else obj
    )


def _event_line(event):
    subject, message = event["involvedObject"], event["message"].removeprefix("(combined from similar events): ")
    about = f"{subject['kind']} {subject['name']}"
    return f"event of {event['source']['component']} about {about} {event['type']} {event['reason']}: {message}"


def _lines(texts, events):
    if events == "reasons":
        reasons = {text.partition(": ")[0] for text in texts if text.startswith("event ")}
        texts = [*reasons, *(text for text in texts if not text.startswith("event "))]
    return "\n".join(sorted(texts)).splitlines()


class _Ours(_Observed):
    def __init__(self, plane, story):
        super().__init__(plane.client, plane.scope, story)
        self.requests, self.checkpoints = plane.requests, []

    async def check(self, *resources, after=0, labels="", events="messages"):
        """A checkpoint, `after` some seconds. `events` is "messages", "reasons" or None."""
        await self.scope.advance(after)
        written = {request.plural for request in self.requests if is_controller_write(request)}
        self.requests.clear()
        stays_so = not written & {resource.plural for resource in resources}
        texts = without_races(await self.picture(resources, labels, events), self.story, "kubette")
        self.checkpoints.append(_Checkpoint(_lines(texts, events), stays_so))


class _Theirs(_Observed):
    def __init__(self, client, scope, story, checkpoints):
        super().__init__(client, scope, story)
        self.checkpoints, self.passed = checkpoints, 0

    async def check(self, *resources, after=0, labels="", events="messages"):
        ours, stays_so = self.checkpoints[self.passed]
        self.passed += 1
        hold = HOLD_SECONDS if stays_so or self.passed == len(self.checkpoints) else POLL
        deadline, matches = time.monotonic() + PATIENCE + after, 0
        await asyncio.sleep(after)
        while matches < 2:
            await asyncio.sleep(hold if matches else POLL)
            texts = without_races(await self.picture(resources, labels, events), self.story, "upstream")
            theirs = _lines(texts, events)
            matches = matches + 1 if theirs == ours else 0
            if not matches and time.monotonic() > deadline:
                difference = "\n".join(difflib.unified_diff(theirs, ours, "upstream", "kubette", lineterm="", n=4))
                raise AssertionError(f"at checkpoint {self.passed}:\n{difference}")


def is_controller_write(request):
    is_write = request.verb not in ("get", "list", "watch")
    return is_write and request.user_agent.startswith("kube-controller-manager") and request.plural != "events"


@contextmanager
def upstream_with(folder, controllers, *flags):
    """Upstream's API server, and its controller manager with this `--controllers` list and further flags."""
    with upstream.upstream(folder, flags=[upstream.NO_WATCH_CACHE]) as server:
        keys = [f"--service-account-private-key-file={folder}/sa.key", f"--root-ca-file={server.certificate}"]
        with upstream.controllers(
            folder, server.kubeconfig, flags=[f"--controllers={','.join(controllers)}", *keys, *flags]
        ):
            yield server


class Stories(list):
    """A decorator that collects stories. `as_test` makes the test that compares them."""

    def __call__(self, story):
        self.append(story)
        return story

    def as_test(self, names, *, upstream_names=None, flags=(), settings=None):
        """`names` are the controllers to run, and `flags` are for upstream's controller manager."""
        errors = {}

        @pytest.mark.timeout(360)
        @pytest.mark.xdist_group(self[0].__module__)
        @pytest.mark.parametrize("story", self, ids=lambda story: story.__name__)
        def test(story, request, tmp_path):
            if not errors:
                items = (item for item in request.session.items if getattr(item, "function", None) is test)
                chosen = [item.callspec.params["story"] for item in items]
                with upstream_with(tmp_path, upstream_names or names, *flags) as server:
                    errors.update(_compare(chosen, server, names, settings))
            if errors[story]:
                raise errors[story]

        return test


def _compare(stories, server, names, settings):
    """Gives each story's error, or None. Upstream hears them all at once, each in a namespace named for it."""

    async def tell(story, client, scope):
        async with running_plane() as plane:
            start_controllers(plane.client, plane.scope.child("controllers"), names, settings or Settings())
            ours = _Ours(plane, story)
            await ours.tell()
        assert ours.checkpoints, "the story has no checkpoint"
        await _Theirs(client, scope, story, ours.checkpoints).tell()

    async def tell_all():
        scope = Scope()
        client = HttpClient(load_connection(server.kubeconfig), scope)
        try:
            return await asyncio.gather(*(tell(story, client, scope) for story in stories), return_exceptions=True)
        finally:
            await scope.stop()
            await client.close()

    return dict(zip(stories, asyncio.run(tell_all()), strict=True))
