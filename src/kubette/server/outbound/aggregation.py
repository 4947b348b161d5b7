"""APIServices: groups that another server answers for. Requests are proxied to it, and its resources discovered."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import aiohttp

from kubette.api import errors
from kubette.api.errors import ApiError
from kubette.api.interfaces import ServiceResolver
from kubette.api.objects import Obj, condition_of, labels_of, name_of, with_condition
from kubette.api.requests import MASTERS, Reply, User
from kubette.api.resource import Resource
from kubette.api.resources import API_SERVICES, CONFIG_MAPS, ENDPOINT_SLICES, SERVICES
from kubette.api.streams import NodeStreams
from kubette.api.times import timestamp
from kubette.client.dialing import describe_failure
from kubette.client.discovery import from_resource_list
from kubette.formats.json_text import parse_json
from kubette.registry.registry import Registry
from kubette.server.auth.credentials import Credentials, front_proxy_ca, issue
from kubette.server.discovery.groups import GroupVersion
from kubette.server.handler import Route
from kubette.server.outbound.backends import Backend, Backends, NoEndpoints, Unreachable, read_answer
from kubette.server.outbound.service_pods import SERVICE_NAME_LABEL, ServicePods
from kubette.server.wire.exchange import Exchange, text_reply
from kubette.store import Change
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

CHECK_SECONDS, RECHECK_SECONDS = 30, 5  # between checks of an available backend, and of one that did not answer
CHECK_TIMEOUT, ANSWER_TIMEOUT = 5, 60
MAX_DISCOVERY_BYTES = 8 << 20
FRONT_PROXY = "front-proxy-client"
_CHECKER = User("system:kube-aggregator", (MASTERS,))
log = Logger("aggregator")


class _Remote:
    """An APIService that names a Service."""

    task: asyncio.Task[None]

    def __init__(self, obj: Obj, scope: Scope) -> None:
        self.name, self.spec = name_of(obj), obj["spec"]
        self.key: tuple[str, str] = self.spec.get("group", ""), self.spec.get("version", "")
        self.service: tuple[str, str] = self.spec["service"]["namespace"], self.spec["service"]["name"]
        self.resources: list[Resource[Any]] | None = None  # while it is available
        self.due = scope.signal()  # set to have it checked at once


class Aggregator:
    def __init__(
        self,
        registry: Registry,
        scope: Scope,
        credentials: Credentials,
        resolver: ServiceResolver,
        streams: NodeStreams | None,
    ) -> None:
        self._registry, self._scope, self._credentials, self._resolver = registry, scope, credentials, resolver
        self._cache = registry.store.cache
        self._pods = ServicePods(self._cache, streams, scope.random("aggregator"))
        self._backends = Backends(resolver, self._pods)
        self._remotes: dict[tuple[str, str], _Remote] = {}
        self.generation = 0
        self._observers = {
            API_SERVICES.qualified_name: self._api_service_changed,
            SERVICES.qualified_name: self._service_changed,
            ENDPOINT_SLICES.qualified_name: self._service_changed,
        }

    def start(self) -> None:
        for collection, observer in self._observers.items():
            self._cache.observe(collection, observer)
        for obj in self._cache.list(API_SERVICES.qualified_name):
            self._track(obj)
        self._scope.spawn(self._publish_trust(), "publishing the front proxy's CA")

    async def close(self) -> None:
        for collection, observer in self._observers.items():
            self._cache.unobserve(collection, observer)
        await self._backends.close()

    def group_versions(self) -> Iterator[GroupVersion]:
        for remote in filter(self._is_in_charge, self._remotes.values()):
            priorities = remote.spec.get("groupPriorityMinimum", 0), remote.spec.get("versionPriority", 0)
            yield GroupVersion(*remote.key, remote.resources or (), *priorities, current=remote.resources is not None)

    def remote_paths(self) -> list[str]:
        return [f"apis/{'/'.join(key)}" for key, remote in self._remotes.items() if remote.resources is not None]

    def route(self, group: str, version: str) -> Route | None:
        remote = self._remotes.get((group, version))
        return functools.partial(self._forward, remote) if remote and self._is_in_charge(remote) else None

    def _is_in_charge(self, remote: _Remote) -> bool:
        """A backend that is down does not hide what is served here, such as metrics.k8s.io."""
        if remote.resources is not None:
            return True
        return all((each.group, each.version) != remote.key for each in self._registry.catalog.resources())

    async def _forward(self, remote: _Remote, exchange: Exchange) -> Reply:
        from kubette.server.outbound import proxy

        request = exchange.request
        if {".", ".."} & set(request.path.split("/")):  # the backend must see the path that was authorized
            raise errors.bad_request("a path may not have '.' or '..' as a segment")
        if remote.resources is None:
            remote.due.set()
            return text_reply(503, "service unavailable\n")
        try:
            backend = self._locate(remote)
        except Unreachable as error:
            raise errors.unavailable(f"error trying to reach service: {error}") from None
        headers = [("Host", backend.origin.removeprefix("https://")), *_identity_headers(request.user)]
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                return await proxy.forward(
                    exchange, functools.partial(self._backends.dial, backend), request.path, headers
                )
        except TimeoutError:
            raise ApiError(504, "Timeout", f"Timeout: {remote.name} did not answer in {ANSWER_TIMEOUT} s") from None

    def _locate(self, remote: _Remote) -> Backend:
        return self._backends.locate(remote.spec, _front_proxy_identity(self._credentials.ca_key))

    def _api_service_changed(self, change: Change) -> None:
        if change.type == "MODIFIED" and change.previous and change.previous["spec"] == change.object["spec"]:
            return
        for key in [key for key, remote in self._remotes.items() if remote.name == change.key[1]]:
            self._remotes.pop(key).task.cancel()
            self.generation += 1
        if change.type != "DELETED":
            self._track(change.object)

    def _service_changed(self, change: Change) -> None:
        for remote in self._remotes.values():
            if remote.service == (change.key[0], labels_of(change.object).get(SERVICE_NAME_LABEL, change.key[1])):
                remote.due.set()

    def _track(self, obj: Obj) -> None:
        if obj["spec"].get("service") and obj["spec"].get("group"):
            remote = _Remote(obj, self._scope)
            remote.task = self._scope.spawn(self._watch_over(remote), f"checking APIService {remote.name}")
            self._remotes[remote.key] = remote
            self.generation += 1

    async def _watch_over(self, remote: _Remote) -> None:
        while True:
            remote.due.clear()
            remote.resources, reason, message = await self._check(remote)
            self.generation += 1
            await self._report(remote, reason, message)
            pause = RECHECK_SECONDS if reason == "FailedDiscoveryCheck" else CHECK_SECONDS
            await self._scope.wait(remote.due, pause, "periodic")

    async def _check(self, remote: _Remote) -> tuple[list[Resource[Any]] | None, str, str]:
        """The backend's resources if it is available, and the condition's reason and message."""
        (namespace, name), path = remote.service, "/apis/{}/{}".format(*remote.key)
        wanted = namespace, name, remote.spec["service"].get("port") or 443
        if not self._resolver.resolve(*wanted) and not self._pods.ready(*wanted):
            if not self._cache.get(SERVICES.qualified_name, namespace, name):
                return None, "ServiceNotFound", f'service/{name} in "{namespace}" is not present'
            return None, "MissingEndpoints", f'no local address stands in for service/{name} in "{namespace}"'
        try:
            async with asyncio.timeout(CHECK_TIMEOUT):
                headers = dict(_identity_headers(_CHECKER))
                async with await self._backends.send(self._locate(remote), "GET", quote(path), headers) as response:
                    data = await read_answer(response, MAX_DISCOVERY_BYTES)
            if not 200 <= response.status < 300:
                raise Unreachable(f"bad status {response.status}")
        except NoEndpoints as error:
            return None, "MissingEndpoints", str(error)
        except (aiohttp.ClientError, OSError, Unreachable) as error:
            source = f"https://{name}.{namespace}.svc{path}"
            return None, "FailedDiscoveryCheck", f"failing or missing response from {source}: {describe_failure(error)}"
        resources: list[Resource[Any]] = []
        # Like upstream, it is available on the strength of the status code, whatever the body says.
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            resources = list(from_resource_list(parse_json(data)))
        return resources, "Passed", "all checks passed"

    async def _report(self, remote: _Remote, reason: str, message: str) -> None:
        condition = {"type": "Available", "status": str(reason == "Passed"), "reason": reason, "message": message}
        obj: Any = self._cache.get(API_SERVICES.qualified_name, "", remote.name)
        if obj is None or condition.items() <= (condition_of(obj, "Available") or {}).items():
            return
        conditions = with_condition(obj["status"].get("conditions"), condition, timestamp(self._scope.now()))
        try:
            await self._registry.loopback.update_status(API_SERVICES, obj, {"conditions": conditions})
        except ApiError as error:
            log.info(2, "Failed to write an APIService's status", name=remote.name, err=error.message)

    async def _publish_trust(self) -> None:
        """Extension API servers read from this ConfigMap which proxy they may trust to name a user."""
        namespace, name = "kube-system", "extension-apiserver-authentication"
        known = self._cache.get(CONFIG_MAPS.qualified_name, namespace, name)
        if known and known.get("data", {}).get("client-ca-file") == self._credentials.ca_certificate:
            return
        data = {
            "client-ca-file": self._credentials.ca_certificate,
            "requestheader-allowed-names": f'["{FRONT_PROXY}"]',
            "requestheader-client-ca-file": front_proxy_ca(self._credentials.ca_key).certificate,
            "requestheader-extra-headers-prefix": '["X-Remote-Extra-"]',
            "requestheader-group-headers": '["X-Remote-Group"]',
            "requestheader-username-headers": '["X-Remote-User"]',
        }
        obj = {
            "kind": "ConfigMap",
            "apiVersion": "v1",
            "metadata": {"namespace": namespace, "name": name},
            "data": data,
        }
        try:
            await (self._registry.loopback.update if known else self._registry.loopback.create)(CONFIG_MAPS, obj)
        except ApiError as error:
            log.info(1, "Failed to write the front proxy's ConfigMap", name=name, err=error.message)


@functools.lru_cache(maxsize=16)
def _front_proxy_identity(ca_key: str) -> str:
    pair = issue(front_proxy_ca(ca_key), FRONT_PROXY)
    return pair.certificate + pair.key


def _identity_headers(user: User) -> Iterator[tuple[str, str]]:
    yield "X-Remote-User", user.name
    if user.uid:
        yield "X-Remote-Uid", user.uid
    yield from (("X-Remote-Group", group) for group in user.groups)
    for key, values in user.extra.items():
        yield from ((f"X-Remote-Extra-{quote(key, safe='')}", value) for value in values)
