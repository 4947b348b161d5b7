"""On etcd one server runs the node agent. The others call it for logs, exec and metrics, as if it stood alone."""

from __future__ import annotations

import functools

from kubette.api.errors import ApiError, unavailable
from kubette.api.objects import revision_of
from kubette.api.streams import NodeStreams
from kubette.cluster.options import Options
from kubette.cluster.wiring.identity import Identity
from kubette.node.kubelet.server.api import KubeletApi
from kubette.node.kubelet.server.endpoint import Endpoint
from kubette.server.kubelets.client import KubeletClient, agent_endpoint
from kubette.store import StaleWrite, Store
from kubette.tasks import Scope

COLLECTION, NAME = "kubette.agent", "endpoint"  # no resource serves it
RETRY_SECONDS = 1.0


class SharedAgent:
    def __init__(self, store: Store, identity: Identity, scope: Scope) -> None:
        self._store, self._identity, self._scope = store, identity, scope
        self._streams_at = functools.lru_cache(maxsize=1)(self._dial)  # metrics calls are grouped by its identity

    async def offer(self, api: KubeletApi, term: Scope, options: Options) -> None:
        """Listen for the other servers for as long as the term lasts, and tell them where."""
        endpoint = Endpoint(options.host, 0, ca_certificate := self._identity.credentials.ca_certificate)
        await term.outside(endpoint.serve(api))
        registration = endpoint.registration(address_for_peers(options), ca_certificate)
        record = {"metadata": {"name": NAME}, "registration": registration}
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
        try:
            return KubeletClient(self._scope, agent_endpoint(registration, *self._identity.for_dialling_nodes))
        except ValueError as error:
            raise unavailable(f"error dialing backend: the server that runs the node agent: {error}") from None


def address_for_peers(options: Options) -> str:
    if options.host in ("", "0.0.0.0", "::"):
        return options.names[0] if options.names else "localhost"
    return options.host
