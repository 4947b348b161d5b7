"""On etcd one server runs the node agent. The others call it for logs, exec and metrics, as if it stood alone."""

from __future__ import annotations

import functools

import msgspec

from kubette.api.errors import ApiError
from kubette.api.objects import revision_of
from kubette.api.streams import NodeStreams
from kubette.cluster.options import Options
from kubette.cluster.wiring.identity import Identity
from kubette.cluster.wiring.leading import LEASES
from kubette.node.remote import wire
from kubette.store import StaleWrite, Store
from kubette.tasks import Scope

COLLECTION, NAME = "kubette.agent", "endpoint"  # no resource serves it
RETRY_SECONDS = 1.0


class SharedAgent:
    def __init__(self, store: Store, identity: Identity, scope: Scope) -> None:
        self._store, self._identity, self._scope = store, identity, scope
        self._streams_at = functools.lru_cache(maxsize=1)(self._dial)  # metrics calls are grouped by its identity

    async def offer(self, streams: NodeStreams, term: Scope, options: Options) -> None:
        """Listen for the other servers for as long as the term lasts, and tell them where."""
        from kubette.node.remote.serving import Endpoint

        authority = self._identity.credentials.ca_certificate
        endpoint = Endpoint(term, authority)
        endpoint.streams = streams
        port = await term.outside(endpoint.listen(options.host, 0))
        where = wire.Registration(
            wire.VERSION, address_for_peers(options), port, endpoint.certificate, wire.fingerprint(authority)
        )
        record = {"metadata": {"name": NAME}, "registration": msgspec.json.encode(where).decode()}
        while True:
            try:
                last = await self._store.latest(COLLECTION, ("", NAME))
                await self._store.put(COLLECTION, record, revision_of(last) if last else 0)
                return
            except (StaleWrite, ApiError):
                await term.sleep(RETRY_SECONDS, "retry")

    def streams(self) -> NodeStreams | None:
        """Those of the server that last led the agent."""
        record = self._store.cache.get(COLLECTION, "", NAME)
        return self._streams_at(record["registration"]) if record else None

    def _dial(self, registration: str) -> NodeStreams:
        from kubette.node.remote.dialing import RemoteStreams

        return RemoteStreams(self._scope, LEASES["node"], registration, *self._identity.for_dialling_nodes)


def address_for_peers(options: Options) -> str:
    if options.host in ("", "0.0.0.0", "::"):
        return options.names[0] if options.names else "localhost"
    return options.host
