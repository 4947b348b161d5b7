"""Where several servers share a store, each component runs in just one of them."""

from __future__ import annotations

from collections.abc import Callable

from kubette.api.client import Client
from kubette.client.election import LeadershipLost, LeaseOptions, run_as_leader
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

# The first two are upstream's, so that its components can take turns with ours.
LEASES = {"scheduler": "kube-scheduler", "controllers": "kube-controller-manager", "node": "kubette-node-agent"}
log = Logger("cluster")


async def campaign(
    component: str, client: Client, scope: Scope, start: Callable[[Scope], None], stopped: Callable[[], None]
) -> None:
    """Runs the component whenever this server holds its Lease. After losing the Lease, it tries to acquire it again."""

    async def lead(term: Scope) -> None:
        start(term)

    while True:
        try:
            await run_as_leader(client, scope, LeaseOptions(LEASES[component]), lead)
        except LeadershipLost as error:
            log.error("Stopped a component", error, component=component)
        finally:
            stopped()
