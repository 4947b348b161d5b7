"""A dump as the starting state of a cluster that clients can reach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kubette.api.errors import InputError
from kubette.cluster.options import COMPONENTS, Options
from kubette.cluster.wiring.identity import OWN_USERS
from kubette.formats.files import FilePath
from kubette.planner.dumps.assumptions import complete
from kubette.planner.dumps.dump import Dump
from kubette.planner.dumps.loading import load_dump
from kubette.planner.dumps.notes import Notes
from kubette.planner.simulation.existing_pods import ExistingPodGuard
from kubette.registry.registry import APISERVER

# They would act on time or on measurements alone, or undo what the dump's cloud has done.
_DISABLED = (
    *("cronjob", "horizontalpodautoscaling", "ttl-after-finished", "event-expiry"),
    *("service", "attachdetach", "csrapproving", "csrsigning", "nodeipam", "apiserver-endpoints"),
    "validatingadmissionpolicy-status",
)


def starting_from(dump: Dump, options: Options) -> Options:
    return replace(
        options,
        snapshot=dump.snapshot(),
        unvalidated_users={*options.unvalidated_users, APISERVER.name, *(OWN_USERS[name][0] for name in COMPONENTS)},
        controllers=replace(options.controllers, assumed_owners=dump.absent_owners, terminated_pod_limit=0),
        node=replace(options.node, check_prerequisites=False, pods_finish=False),
    )


def serving_dump(paths: Sequence[FilePath], options: Options) -> tuple[Options, list[str]]:
    """The options, changed to serve the dump, and what was assumed or ignored. Raises `InputError`."""
    if options.node.runtime.name != "simulated":
        raise InputError("a dump's pods are only simulated: leave out --runtime process")
    if options.data_dir or options.etcd:
        raise InputError("a dump is served from memory: leave out --data-dir and --etcd")
    complete(dump := load_dump(paths, everything=True))
    options = replace(
        starting_from(dump, options),
        disable=[*options.disable, *_DISABLED],
        intercept=lambda registry: ExistingPodGuard(dump, registry, Notes()),
    )
    return options, dump.notes.lines()
