"""Where the kubelets listen that have joined with a node's credentials.

A Node's own status cannot decide that: whoever applies a copy of a real Node, or loads a dump, would have the API
server dial that machine. So the address is recorded when the node's own user writes its Node, outside the API.
"""

from __future__ import annotations

import contextlib

from kubette.api.objects import Obj, dig, name_of, revision_of, uid_of
from kubette.api.requests import Request
from kubette.store import Cache, StaleWrite, Store

COLLECTION = "kubette.kubelets"  # no resource serves it
FORMAT_VERSION = 1
_ADDRESS_TYPES = ("InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS", "Hostname")


def endpoint_of(cache: Cache, node: Obj) -> tuple[str, int] | None:
    record = cache.get(COLLECTION, "", name_of(node))
    return (record["address"], record["port"]) if record and record["node"] == uid_of(node) else None


async def note_write(store: Store, request: Request, node: Obj) -> None:
    """Call it with the answer to any successful write of a Node."""
    if (name := name_of(node)) != request.user.node_name or request.options.get("dryRun"):
        return
    known = dig(node, "status", "addresses") or ()
    address = next((each["address"] for kind in _ADDRESS_TYPES for each in known if each["type"] == kind), None)
    port = dig(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
    if not address or not port or endpoint_of(store.cache, node) == (address, port):
        return
    record = {"version": FORMAT_VERSION, "node": uid_of(node), "address": address, "port": port}
    last = store.cache.get(COLLECTION, "", name)
    with contextlib.suppress(StaleWrite):  # another server has just done the same
        await store.put(COLLECTION, {"metadata": {"name": name}, **record}, revision_of(last) if last else 0)
        for other in list(store.cache.list(COLLECTION)):
            if not store.cache.get("nodes", "", name_of(other)):
                await store.remove(COLLECTION, other)
