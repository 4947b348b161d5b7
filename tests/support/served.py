"""A whole `kubette.Cluster` with real kubectl and helm, which fails its test if any part of it crashes."""

from contextlib import contextmanager

import kubette
from tests.support.guard import MutationGuard
from tests.support.programs import helm_for, kubectl_for


@contextmanager
def served(**options):
    """The cluster, with `.kubectl`, `.helm` and its private `.parts`. `on_loop(cluster, f)` runs f on its loop."""
    with kubette.Cluster(**options) as cluster:
        cluster.parts = cluster._started().parts
        cluster.kubectl, cluster.helm = kubectl_for(cluster.kubeconfig), helm_for(cluster.kubeconfig)
        guard = on_loop(cluster, lambda: MutationGuard(cluster.parts.store.cache))
        yield cluster
    if cluster.parts.crashes:
        raise cluster.parts.crashes[0]
    guard.check()


def on_loop(cluster, function):
    return cluster.aio._bridge.call(function)
