"""`HttpClient`: the `Client` for any cluster, kubette's or not."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from kubette.api import errors
from kubette.api.client import Client, Options
from kubette.api.errors import ApiError
from kubette.api.objects import Obj
from kubette.api.requests import Reply, Request, Watch
from kubette.api.resource import Resource
from kubette.client import discovery
from kubette.client.kubeconfig import Connection
from kubette.client.transport import POOL_SIZE, Transport, warnings_of
from kubette.client.watches import HttpWatch
from kubette.tasks import Scope

PAGE_SIZE = 500
WATCH_SECONDS = 300, 600  # the server is asked to end a watch, so a silence longer than that is a dead connection
_JSON = "application/json"
_METHODS = {"list": "GET", "watch": "GET", "create": "POST", "update": "PUT", "deletecollection": "DELETE"}
_OWN_PAGING = ("limit", "continue", "resourceVersion")


class HttpClient(Client):
    def __init__(self, connection: Connection, scope: Scope, *, pool_size: int = POOL_SIZE) -> None:
        self.connection, self._scope = connection, scope
        self.transport = Transport(connection, scope, pool_size)
        self._random = scope.random("watch timeouts")
        self._user_agent = "kubette"

    def named(self, user_agent: str) -> HttpClient:
        client = copy.copy(self)
        client._user_agent = user_agent
        return client

    async def close(self) -> None:
        """Also closes the clients that `named` made, and their watches."""
        await self.transport.close()

    async def send(self, request: Request) -> Reply:
        if request.verb == "watch":
            return Reply(200, await self.open_watch(request))
        if request.verb == "list" and not any(option in request.options for option in _OWN_PAGING):
            return await self._list_in_pages(request)
        return await self._exchange(request, request.options)

    async def open_watch(self, request: Request) -> Watch:
        seconds = self._random.randrange(*WATCH_SECONDS)
        options = {"timeoutSeconds": str(seconds), **request.options, "watch": "true"}
        if request.name:
            terms = options.get("fieldSelector"), f"metadata.name={request.name}"
            options["fieldSelector"] = ",".join(filter(None, terms))
        silence = int(options["timeoutSeconds"]) if options["timeoutSeconds"].isdecimal() else 0
        target = _target(request, options)
        response = await self.transport.send("GET", target, self._headers(_JSON), stream_seconds=silence or 3600)
        request.warnings += warnings_of(response)
        return HttpWatch(response, self._scope)

    async def discover(self) -> Sequence[Resource[Any]]:
        """A group whose own server is down is left out."""
        resources: list[Resource[Any]] = []
        for root in ("/api", "/apis"):
            document = await self._document(root, f"{discovery.AGGREGATED},{_JSON}")
            if document.get("kind") == "APIGroupDiscoveryList":
                resources += discovery.from_aggregated(document)
                continue
            for api_version in _api_versions(document):
                try:
                    resources += discovery.from_resource_list(await self._document(f"{root}/{api_version}"))
                except ApiError as error:
                    if root == "/api" or error.code not in (404, 503):
                        raise
        return resources

    async def _document(self, path: str, accept: str = _JSON) -> Obj:
        document = (await self._exchange(Request("get", path=path), {}, accept)).body
        if not isinstance(document, dict):
            raise errors.unavailable(f"{self.connection.server}{path} does not answer as a Kubernetes API server")
        return document

    async def _list_in_pages(self, request: Request) -> Reply:
        options = {**request.options, "limit": str(PAGE_SIZE)}
        listing = page = (await self._exchange(request, options)).body
        while token := page["metadata"].get("continue"):
            try:
                page = (await self._exchange(request, options | {"continue": token})).body
            except ApiError as error:
                if error.code != 410:
                    raise
                return await self._exchange(request, request.options)  # the snapshot expired between two pages
            listing["items"] += page["items"]
        return Reply(200, {**listing, "metadata": page["metadata"]})

    async def _exchange(self, request: Request, options: Options, accept: str = _JSON) -> Reply:
        headers, data = self._headers(accept), None
        if request.body is not None:
            headers.append(("Content-Type", request.patch_type or _JSON))
            data = msgspec.json.encode(request.body)
        method = _METHODS.get(request.verb) or request.verb.upper()
        response = await self.transport.send(method, _target(request, options), headers, data)
        with self.transport.reporting_failures():
            async with response:
                data = await response.read()
        request.warnings += warnings_of(response)
        if response.content_type != _JSON and (not request.plural or request.subresource in ("log", "proxy")):
            return Reply(response.status, data.decode(errors="replace"))
        try:
            body = msgspec.json.decode(data)
        except ValueError as error:
            raise errors.internal(f"the answer to {request} is not JSON: {error}") from None
        listed = request.verb in ("list", "deletecollection") and "items" in body
        return Reply(response.status, _with_item_headers(body) if listed else body)

    def _headers(self, accept: str) -> list[tuple[str, str]]:
        return [("Accept", accept), ("User-Agent", self._user_agent)]


def _target(request: Request, options: Options) -> str:
    query = f"?{urlencode(options)}" if options else ""
    if not request.plural:
        return quote(request.path) + query
    name = "" if request.verb in ("list", "watch") else request.name
    if request.verb in ("get", "update", "patch", "delete") and not name:
        raise errors.method_not_allowed()  # without this, a delete would go to the whole collection
    for segment in (request.namespace, name):
        if segment in (".", "..") or "/" in segment:
            raise errors.bad_request(f"invalid resource name {errors.quote(segment)}: it is not one segment of a path")
    root = ("apis", request.group) if request.group else ("api",)
    scope = ("namespaces", request.namespace) if request.namespace else ()
    segments = (*root, request.version, *scope, request.plural, name, request.subresource)
    return "".join(f"/{quote(segment, safe=':')}" for segment in segments if segment) + query


def _with_item_headers(listing: dict[str, Any]) -> dict[str, Any]:
    header = {"kind": listing["kind"].removesuffix("List"), "apiVersion": listing["apiVersion"]}
    return listing | {"items": [header | item for item in listing["items"] or ()]}


def _api_versions(document: Obj) -> list[str]:
    """From /api or /apis in the plain form, with each group's preferred version first."""
    names = list(document.get("versions") or ())
    for group in document.get("groups") or ():
        names += [each["groupVersion"] for each in (group.get("preferredVersion"), *group["versions"]) if each]
    return list(dict.fromkeys(names))
