"""What a failed test's report says about its cluster."""

from kubette.cluster import diagnosis
from kubette.cluster.blocking import Cluster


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
    state = running.aio._home.call(lambda: [*diagnosis.report(running.parts), diagnosis.outlook(running.parts)])
    seed = f"Its seed was {running.parts.runtime.seed}."
    return "\n".join([*state, *diagnosis.section("Requests", requests), seed])
