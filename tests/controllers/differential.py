"""Tells one story to kubette's controllers and to upstream's, and requires the same objects at each checkpoint.

A story is `async def story(stage)`. It runs here first, where `settle()` says exactly when all is quiet. Upstream
then has to reach each state that was recorded, and stay in it.
"""

import asyncio
import difflib
import json
import re
import time
import warnings
from contextlib import contextmanager, suppress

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
from tests.support.plane import running_plane
from tools import upstream

PATIENCE = 45  # real seconds for upstream to reach one checkpoint
POLL = 0.25
REPLAYS = 2
_HASH_LABELS = ("pod-template-hash", "controller.kubernetes.io/hash", "controller-revision-hash")
_MASKS = (
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", "TIME"),
    (r'"resourceVersion": "\d+"', '"resourceVersion": "N"'),
    (r"-[bcdfghjklmnpqrstvwxz2456789]{5}(?![-\w])", "-*"),
    (r"-\d{8}(?!\w)", "-MINUTE"),
    # Upstream drops this annotation whenever a sync is retried.
    (r'\s*"annotations": \{\s*"endpoints.kubernetes.io/last-change-trigger-time": "TIME"\s*\},', ""),
)
# Upstream may delete a pod twice from a stale cache, and report it. kubette may not.
_DELETED_TWICE = re.compile(r"delete Pod \S+ in StatefulSet .* not found")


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


class _Observed(Stage):
    def __init__(self, client, scope, namespace, pictures):
        super().__init__(client, scope, namespace)
        self.pictures, self.passed, self.hashes = pictures, 0, {}

    async def picture(self, resources, labels, events):
        """Lines of JSON, with names, uids, hashes and times masked. Events are those about `resources`."""
        objects = [obj for resource in resources for obj in await self.list(resource, labels)]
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
            # Whether a write lost a race is a matter of chance.
            told = [event for event in about if "the object has been modified" not in event["message"]]
            texts += {self._masked(_event_line(event, events)) for event in told}
        return "\n".join(sorted(texts)).splitlines()

    def _masked(self, text):
        for digest, mask in self.hashes.items():
            text = text.replace(digest, mask)
        for pattern, mask in _MASKS:
            text = re.sub(pattern, mask, text)
        return text


def _event_line(event, detail):
    subject, message = event["involvedObject"], event["message"].removeprefix("(combined from similar events): ")
    line = f"{event['source']['component']}: {subject['kind']} {subject['name']} {event['type']} {event['reason']}"
    return f"{line}: {message}" if detail == "messages" else line


class _Ours(_Observed):
    async def check(self, *resources, after=0, labels="", events="messages", racy=()):
        """A checkpoint, `after` some seconds. `events` is "messages", "reasons" or None.

        Where upstream can end in two ways, `racy` pairs its other text with the one that kubette must have.
        """
        await self.scope.advance(after)
        self.pictures.append(await self.picture(resources, labels, events))


class _Theirs(_Observed):
    async def check(self, *resources, after=0, labels="", events="messages", racy=()):
        ours, deadline, matches = self.pictures[self.passed], time.monotonic() + PATIENCE + after, 0
        await asyncio.sleep(after)
        while matches < 2:
            await asyncio.sleep(POLL)
            theirs = [line for line in await self.picture(resources, labels, events) if not _DELETED_TWICE.search(line)]
            for other, usual in racy:
                theirs = [line.replace(other, usual) for line in theirs]
            matches = matches + 1 if theirs == ours else 0
            if not matches and time.monotonic() > deadline:
                difference = "\n".join(difflib.unified_diff(theirs, ours, "upstream", "kubette", lineterm="", n=4))
                raise AssertionError(f"at checkpoint {self.passed + 1}:\n{difference}")
        self.passed += 1


@contextmanager
def upstream_with(folder, controllers, *flags):
    """Upstream's API server, and its controller manager with this `--controllers` list and further flags."""
    with upstream.upstream(folder, flags=[upstream.NO_WATCH_CACHE]) as server:
        keys = [f"--service-account-private-key-file={folder}/sa.key", f"--root-ca-file={server.certificate}"]
        with upstream.controllers(
            folder, server.kubeconfig, flags=[f"--controllers={','.join(controllers)}", *keys, *flags]
        ):
            yield server


def compare(stories, new_upstream, names, settings=None):
    """Gives each story's error, or None.

    kubette's side is the same on every run, but upstream's controllers can lose a race with themselves. So a story
    that differs is told again to new upstreams, and passes, with a warning, only if every replay agrees.
    """

    def told(some):
        with new_upstream() as server:
            return asyncio.run(_tell_both(some, server, names, settings))

    errors = told(stories)
    excused = [story for story in stories if errors[story]]
    for _ in range(REPLAYS):
        if excused:
            excused = [story for story, error in told(excused).items() if not error]
    for story in excused:
        warnings.warn(f"upstream differed once in {story.__name__}: {errors[story]}", stacklevel=2)
    return errors | dict.fromkeys(excused)


async def _tell_both(stories, server, names, settings):
    """All at once upstream, each in a namespace named for it."""
    scope = Scope()
    client = HttpClient(load_connection(server.kubeconfig), scope)

    async def tell(story, pictures):
        stage = _Theirs(client, scope, _namespace_for(story), pictures)
        await stage.open()
        await story(stage)

    async def rehearse(story):
        async with running_plane() as plane:
            start_controllers(plane.client, plane.scope.child("controllers"), names, settings or Settings())
            stage = _Ours(plane.client, plane.scope, _namespace_for(story), [])
            await stage.open()
            await story(stage)
        assert stage.pictures, "the story has no checkpoint"
        return stage.pictures

    try:
        rehearsed = dict(
            zip(stories, await asyncio.gather(*map(rehearse, stories), return_exceptions=True), strict=True)
        )
        failed = {story: error for story, error in rehearsed.items() if isinstance(error, Exception)}
        told = [story for story in stories if story not in failed]
        errors = await asyncio.gather(*(tell(story, rehearsed[story]) for story in told), return_exceptions=True)
        return failed | dict(zip(told, errors, strict=True))
    finally:
        await scope.stop()
        await client.close()


def _namespace_for(story):
    return story.__name__.replace("_", "-")[:63].strip("-")
