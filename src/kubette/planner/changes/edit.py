"""Applies, scales and deletes objects."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from kubette.api.errors import ApiError, InputError, NotFound
from kubette.api.objects import EMPTY, Obj, controller_of, dig, with_metadata, with_value
from kubette.api.requests import AUTHENTICATED, MASTERS, Request, User
from kubette.api.resources import (
    DAEMON_SETS,
    LIMIT_RANGES,
    NODES,
    POD_DISRUPTION_BUDGETS,
    PODS,
    RESOURCE_QUOTAS,
    SERVICES,
)
from kubette.api.schema import named_schema
from kubette.cluster.api.manifests import SERVER_FIELDS, rank_of
from kubette.fieldmanager.strategic_patch import strategic_patch
from kubette.planner.changes import node_failure
from kubette.planner.changes.questions import SCALABLE, Manifest
from kubette.planner.changes.targets import Target
from kubette.planner.dumps.assumptions import completed_node
from kubette.planner.dumps.dump import decoded
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.outcomes import Fate, refused

OPERATOR = User("operator", (MASTERS, AUTHENTICATED))  # unlike the dump's objects, what this user writes is validated
_RESTARTED_AT = ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt")


async def apply(simulation: Simulation, manifests: Sequence[Manifest]) -> None:
    # Quotas and classes go before the pods that they bear on.
    for manifest in sorted(manifests, key=lambda each: (rank_of(each.resource.kind), each.resource is PODS)):
        if manifest.resource is PODS:
            await simulation.settle()
        try:
            await _apply(simulation, manifest)
        except ApiError as error:
            if manifest.resource is not PODS or error.code != 403:
                raise manifest.document.error(error.message) from None
            name = manifest.target.key[1] or manifest.obj["metadata"]["generateName"]
            pod = with_metadata(manifest.obj, name=name)
            simulation.outcomes.uncreated.append(Fate(pod, "pending", refused(error.message)))


async def _apply(simulation: Simulation, manifest: Manifest) -> None:
    resource, (namespace, name) = manifest.target
    wanted = with_metadata(manifest.document.value, **SERVER_FIELDS)
    current = simulation.cache.get(resource.qualified_name, namespace, name)
    obj = _merged(manifest, current, wanted) if current else wanted
    if resource is NODES:
        await simulation.put(NODES, completed_node(simulation.dump, decoded(NODES, obj)))
        if not current:
            simulation.node_states[name] = "added"
    elif resource is SERVICES:  # only its selector matters, and its addresses are from another range
        await simulation.put(SERVICES, decoded(SERVICES, obj))
    else:
        verb = "update" if current else "create"
        path = resource.group, resource.version, resource.plural, namespace, name if current else ""
        await simulation.parts.registry.client(OPERATOR).send(request := Request(verb, *path, body=obj))
        for warning in request.warnings:
            simulation.notes.add(f"In {manifest.document.source}", f"{manifest.target}: {warning}")


def _merged(manifest: Manifest, current: Obj, wanted: Obj) -> Obj:
    """A whole spec replaces the one before it, as in a Helm upgrade. Anything less is a patch."""
    resource, spec = manifest.resource, wanted.get("spec") or EMPTY
    if resource in (*SCALABLE, DAEMON_SETS):
        containers = dig(spec, "template", "spec", "containers") or [EMPTY]
        is_whole = "selector" in spec and all("image" in each for each in containers)
    else:
        is_whole = resource in (LIMIT_RANGES, RESOURCE_QUOTAS) or (
            resource is POD_DISRUPTION_BUDGETS and "selector" in spec
        )
    patch = {key: value for key, value in wanted.items() if key != "status" or resource is NODES}
    merged: Obj = strategic_patch(named_schema(resource.schema_name), current, patch)
    if is_whole:
        merged = {**merged, "spec": spec}
        for path in (("spec", "replicas"), _RESTARTED_AT):  # others set these
            if dig(merged, *path) is None and (value := dig(current, *path)) is not None:
                merged = with_value(merged, path, value)
    return merged


async def scale(simulation: Simulation, scalings: Sequence[tuple[Target, int]]) -> None:
    for target, count in scalings:
        try:
            scaled = await simulation.client.patch(target.resource, *target.key, {"spec": {"replicas": count}})
        except NotFound:
            raise InputError(f"cannot scale {target}: it is deleted") from None
        if owner := controller_of(scaled):
            simulation.notes.add("Their owners will undo the scaling", f"{target} ({owner['kind']} {owner['name']})")


async def delete(simulation: Simulation, targets: Sequence[Target]) -> None:
    homeless: list[Obj] = []
    for target in targets:
        try:
            with suppress(NotFound):
                await simulation.client.delete(target.resource, *target.key, propagation="Background")
        except ApiError as error:
            raise InputError(f"cannot delete {target}: {error.message}") from None
        if target.resource is NODES:
            simulation.node_states[target.key[1]] = "deleted"
            homeless += simulation.pods_on(target.key[1])
    for pod in homeless:
        simulation.outcomes.record(pod, "lost", "its node is deleted")
    await simulation.settle()
    await node_failure.remove(simulation, homeless)
    await simulation.rest()
