"""One run of the fuzzer: a namespace on upstream, a registry in this process, and the same requests to both."""

import asyncio
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import Any

from kubette.api import errors
from kubette.api.client import Client
from kubette.api.objects import EMPTY, Obj, annotations_of, key_of, name_of, revision_of, with_metadata
from kubette.api.requests import ADMIN, Request
from kubette.api.resource import Resource, built_ins
from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS, NAMESPACES, SERVICE_ACCOUNTS, SERVICE_CIDRS
from kubette.api.schema import named_schema
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from kubette.cluster.wiring.identity import Identity
from kubette.cluster.wiring.registry import start_registry
from kubette.cluster.wiring.services import ServiceMap
from kubette.formats.files import read_objects
from kubette.kinds import bootstrap
from kubette.registry.registry import Registry
from kubette.server.outbound.service_pods import ServicePods
from kubette.server.outbound.webhooks import HttpWebhookCaller
from kubette.store import Store
from kubette.tasks import Clock, Scope
from tools.fuzz.answers import ask, differences, row_differences
from tools.fuzz.mutations import Mutator, emptied

SEEDS = Path(__file__).with_name("seeds")
CREATE_ONLY = "kubette.dev/create-only"  # an annotation for a seed that must never be stored
# Stored, these would act on other requests to the same server.
_NEVER_STORED = ("admissionregistration.k8s.io", "apiregistration.k8s.io")
_SLOW_TO_DELETE = (NAMESPACES, CUSTOM_RESOURCE_DEFINITIONS, SERVICE_CIDRS)  # so their names cannot be used again
_SECTIONS = {
    "": "spec",
    "status": "status",
    "resize": "spec",
    "ephemeralcontainers": "spec",
    "approval": "status",
    "finalize": "spec",
}
_AGENT = "fuzz"
_USER = replace(ADMIN, uid="admin")  # as upstream knows its admin
_SHOWN_FOR_A_CASE = 3


@dataclass
class Report:
    codes: Counter[int] = field(default_factory=Counter)  # of upstream's answers
    differing: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # by kind of difference
    examples: dict[str, tuple[int, str, str]] = field(default_factory=dict)

    def add(self, code: int, found: Mapping[str, str], case: str, size: int) -> None:
        """`found` has the case's differences by their kind. Of each kind, the smallest case is kept."""
        self.codes[code] += 1
        self.differing += bool(found)
        self.counts.update(found.keys())
        for kind, detail in found.items():
            if kind not in self.examples or size < self.examples[kind][0]:
                self.examples[kind] = size, case, detail

    def __str__(self) -> str:
        by_case: dict[str, list[str]] = defaultdict(list)
        for kind, count in self.counts.most_common():
            _, case, detail = self.examples[kind]
            by_case[case].append(f"  {count} x {kind}\n    {detail}")
        lines = [line for case, kinds in by_case.items() for line in (case, *kinds[:_SHOWN_FOR_A_CASE])]
        total = f"{self.codes.total()} cases {dict(sorted(self.codes.items()))}"
        return "\n".join([*lines, f"{total}: {self.differing} differ, in {len(self.counts)} ways"])


def resource_of(obj: Obj) -> Resource[Any]:
    wanted = obj["apiVersion"], obj["kind"]
    return next(each for each in built_ins().values() if (each.api_version, each.kind) == wanted)


def _is_stored(seed: Obj) -> bool:
    resource = resource_of(seed)
    return (
        "update" in resource.verbs and resource.group not in _NEVER_STORED and CREATE_ONLY not in annotations_of(seed)
    )


def load_seeds(files: Sequence[Path] = ()) -> list[Obj]:
    return [document.value for document in read_objects(files or [SEEDS])]


class _TableClient(HttpClient):
    def _headers(self, accept: str) -> list[tuple[str, str]]:
        return super()._headers("application/json;as=Table;v=v1;g=meta.k8s.io")


@dataclass
class Session:
    upstream: Client
    upstream_tables: Client
    registry: Registry
    namespace: str
    messages: bool
    mutator: Mutator
    report: Report = field(default_factory=Report)
    _revisions: Counter[str] = field(default_factory=Counter)  # of each CRD that it has defined

    @property
    def kubette(self) -> Client:
        return self.registry.client(_USER, _AGENT)

    @property
    def clients(self) -> tuple[Client, Client]:
        return self.upstream, self.kubette

    async def define(self, crd: Obj) -> None:
        """Create or change a CRD, and return once both servers serve it so. The session's end deletes it."""
        spec, self._revisions[name_of(crd)] = crd["spec"], self._revisions[name_of(crd)] + 1
        # Upstream takes up a change a moment later. An added version's warning shows when it has.
        marker = f"revision {self._revisions[name_of(crd)]}"
        probe = {"name": "v0", "served": True, "deprecated": True, "deprecationWarning": marker}
        probe["schema"] = {"openAPIV3Schema": {"type": "object"}}
        body = {**crd, "spec": {**spec, "versions": [*spec["versions"], probe]}}
        listing = Request("list", spec["group"], "v0", spec["names"]["plural"])
        for client in self.clients:
            try:
                await client.create(CUSTOM_RESOURCE_DEFINITIONS, body)
            except errors.AlreadyExists:
                await client.patch(CUSTOM_RESOURCE_DEFINITIONS, "", name_of(crd), body)
            async with asyncio.timeout(30):
                while (await ask(client, listing)).warnings != [marker]:
                    await asyncio.sleep(0.02)

    async def fuzz(self, seed: Obj, count: int, random: Random) -> None:
        """Half the cases create the seed, and half update it, whole or through a subresource."""
        resource = resource_of(seed)
        seed = with_metadata(seed, namespace=self.namespace if resource.namespaced else None)
        request = Request("create", resource.group, resource.version, resource.plural, key_of(seed)[0])
        request.options = {"dryRun": "All"}
        updates = count // 2 if _is_stored(seed) else 0
        if await self._compare(replace(request, body=seed), seed, ["unchanged"]) == 403:
            updates = 0  # the namespace's labels forbid the seed itself
        schema, bare = named_schema(resource.schema_name), {key: seed[key] for key in seed if key != "status"}
        for _ in range(count - updates):
            body, notes = self.mutator.mutate(bare if "status" in resource.subresources else seed, schema, random)
            await self._compare(replace(request, body=body), seed, notes)
        if not updates:
            return
        sections = ["", *(name for name in _SECTIONS if not name or name in resource.subresources)]
        async with self._stored(resource, seed) as stored:
            for _ in range(updates):
                section = random.choice(sections)
                body, notes = self.mutator.mutate(stored, schema, random, _SECTIONS[section])
                update = replace(request, verb="update", name=name_of(stored), subresource=section, body=body)
                await self._compare(update, seed, notes)

    async def sweep_empties(self, seed: Obj, seen: set[str]) -> None:
        """Create the seed with each list and map empty in turn, and send the same again as an update.

        `seen` gathers the fields of kinds that have been tried, and spares trying them again.
        """
        resource = resource_of(seed)
        seed = with_metadata(seed, namespace=self.namespace if resource.namespaced else None)
        create = Request("create", resource.group, resource.version, resource.plural, key_of(seed)[0])
        create.options, schema = {"dryRun": "All"}, named_schema(resource.schema_name)
        repeats = _is_stored(seed) and resource not in _SLOW_TO_DELETE
        for body, path in emptied(seed, schema):
            field = f"{resource.api_version} {resource.kind} {re.sub(r'[.][0-9]+', '', path)}"
            if field in seen or path.startswith(("metadata.", "status.")):
                continue
            seen.add(field)
            if await self._compare(replace(create, body=body), seed, [f"{path} empty"]) == 201 and repeats:
                async with self._stored(resource, body) as stored:
                    for again in (each for each, at in emptied(stored, schema) if at == path):
                        update = replace(create, verb="update", name=name_of(stored), body=again)
                        await self._compare(update, seed, [f"{path} empty again"])

    async def _compare(self, request: Request, seed: Obj, notes: list[str]) -> int:
        """Records how the answers differ, and returns upstream's code."""
        theirs, sent = await ask(self.upstream, request), request
        if request.verb == "update" and "resourceVersion" in request.body.get("metadata", ()):
            stored = self.registry.store.cache.get(self.registry.strategy_for(request).collection, *key_of(seed))
            request = replace(
                request, body=with_metadata(request.body, resourceVersion=str(revision_of(stored or seed)))
            )
        ours = await ask(self.kubette, request)
        found = dict(differences(theirs, ours, messages=self.messages))
        if theirs.code == 200 and not found:
            obj = (await self.kubette.send(request)).body
            found = dict(row_differences(await ask(self.upstream_tables, sent), self.registry.strategy_for(sent), obj))
        case = f"{request.verb} {seed['kind']} {name_of(seed)} {request.subresource}: {'; '.join(notes)}"
        self.report.add(theirs.code, found, case, len(notes))
        return theirs.code

    @asynccontextmanager
    async def _stored(self, resource: Resource[Any], seed: Obj) -> AsyncIterator[Obj]:
        """Upstream stores the seed and we take a copy, so that generated names and UIDs agree."""
        upstream, store, strategy = self.upstream, self.registry.store, self.registry.catalog[resource]
        stored = await upstream.create(resource, seed)
        try:
            if "status" in seed and "status" in resource.subresources:
                stored = await upstream.patch(resource, *key_of(seed), {"status": seed["status"]}, subresource="status")
            ours = await store.put(strategy.collection, await strategy.to_storage(stored), 0)
            yield stored
            await store.remove(strategy.collection, ours)
        finally:
            await upstream.delete(resource, *key_of(seed), grace_seconds=0, propagation="Background")
            with suppress(errors.NotFound):
                await upstream.patch(resource, *key_of(seed), {"metadata": {"finalizers": None}})


@asynccontextmanager
async def session(kubeconfig: Path, *, messages: bool = False, labels: Obj = EMPTY) -> AsyncIterator[Session]:
    scope, store, namespace = Scope(Clock(), 1), Store(), f"fuzz-{secrets.token_hex(4)}"
    await store.open()
    await bootstrap.seed(store, scope)
    identity = Identity()
    webhooks = HttpWebhookCaller(ServiceMap({}), ServicePods(store.cache, None, scope.random()), bool)
    registry = await start_registry(store, scope, lambda: identity.tokens, lambda: webhooks)
    connection, tables = (kind(load_connection(kubeconfig), scope) for kind in (HttpClient, _TableClient))
    upstream = connection.named(_AGENT)
    mutator = Mutator((seed, named_schema(resource_of(seed).schema_name)) for seed in load_seeds())
    running = Session(upstream, tables, registry, namespace, messages, mutator)
    try:
        for client in (upstream, registry.loopback):
            await client.create(NAMESPACES, {"metadata": {"name": namespace, "labels": labels}})
            with suppress(errors.AlreadyExists):
                await client.create(SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": namespace}})
        yield running
    finally:
        with suppress(errors.ApiError):
            await upstream.delete(NAMESPACES, "", namespace)
            for name in running._revisions:
                await upstream.delete(CUSTOM_RESOURCE_DEFINITIONS, "", name)
        await webhooks.close()
        await connection.close()
        await tables.close()
        await scope.stop()
        await store.close()


async def fuzz(
    kubeconfig: Path, seeds: Sequence[Obj], *, seed: int, count: int, messages: bool = False, labels: Obj = EMPTY
) -> Report:
    """`count` cases for each seed object. An object's cases depend only on `seed` and the seed files.

    `labels` are for the namespace, such as those of Pod Security.
    """
    async with session(kubeconfig, messages=messages, labels=labels) as running:
        for obj in seeds:
            await running.fuzz(obj, count, Random(f"{seed} {obj['kind']} {name_of(obj)}"))
        return running.report
