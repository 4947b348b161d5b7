"""What a failed test's report says about its cluster."""

from kubette.cluster.api import diagnosis
from kubette.cluster.api.blocking import Cluster
from kubette.cluster.wiring.parts import Parts


def describe(cluster: Cluster) -> str:
    try:
        running = cluster._started()
    except RuntimeError:
        return "The test stopped the cluster."
    requests = [
        f"{each['verb']} {each['resource']} {'/'.join(filter(None, (each['namespace'], each['name'])))}"
        f" -> {each['code'] or 'no answer yet'}"
        for each in cluster.requests()
    ]
    state = running.aio._bridge.call(lambda: _state_of(running.parts))
    seed = f"Its seed was {running.parts.scope.seed}."
    return "\n".join([*state, *diagnosis.section("Requests", requests), seed])


def _state_of(parts: Parts) -> list[str]:
    return [
        *diagnosis.report(parts),
        *diagnosis.section("Faults that matched no request", [str(spec) for spec in parts.allow_faults().unused()]),
        *diagnosis.section("Errors in kubette itself", [repr(error) for error in parts.crashes]),
        diagnosis.outlook(parts),
    ]
