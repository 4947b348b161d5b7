"""Applies, scales and deletes objects."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from kubette.api.errors import ApiError, InputError, NotFound
from kubette.api.objects import EMPTY, Obj, annotations_of, controller_of, dig, with_metadata, with_value
from kubette.api.requests import AUTHENTICATED, MASTERS, Request, User
from kubette.api.resources import (
    CONFIG_MAPS,
    DAEMON_SETS,
    DEPLOYMENTS,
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
from kubette.planner.changes.custom_workloads import UNFORESEEN
from kubette.planner.changes.manifests import MAX_REPLICAS, Manifest
from kubette.planner.changes.questions import SCALABLE, Change
from kubette.planner.changes.targets import Target
from kubette.planner.dumps.assumptions import completed_node
from kubette.planner.dumps.dump import RELEVANT, WORKLOADS, Dump, decoded, template_of
from kubette.planner.dumps.fields import DIGEST_ANNOTATION, RESTARTED_AT, marked_as_pruned, pruned, template_digest
from kubette.planner.simulation.cluster import Simulation
from kubette.planner.simulation.outcomes import uncreated

OPERATOR = User("operator", (MASTERS, AUTHENTICATED))  # unlike the dump's objects, what this user writes is validated
_RESTARTED_AT = ("spec", "template", "metadata", "annotations", RESTARTED_AT)
_ADDRESSES = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort")


async def apply(simulation: Simulation, manifests: Sequence[Manifest]) -> None:
    # Quotas and classes go before the pods that they bear on.
    for manifest in sorted(manifests, key=lambda each: (rank_of(each.resource.kind), each.resource is PODS)):
        if manifest.resource is PODS:
            await simulation.settle()
        try:
            await _apply(simulation, manifest)
        except ApiError as error:
            if manifest.stands_for and error.code != 403:  # its operator may fill in what a Deployment would lack
                simulation.notes.add_gap(UNFORESEEN, manifest.stands_for)
            elif manifest.resource is PODS and (error.code == 403 or "ValidatingAdmissionPolicy" in error.message):
                name = manifest.target.key[1] or manifest.obj["metadata"]["generateName"]
                simulation.outcomes.uncreated.append(
                    uncreated(with_metadata(manifest.obj, name=name, uid=None), error.message)
                )
            else:
                raise manifest.document.error(error.message) from None


async def create_prerequisites(simulation: Simulation, manifests: Sequence[Manifest]) -> None:
    cache = simulation.cache
    if absent := [each for each in manifests if not cache.get(each.resource.qualified_name, *each.target.key)]:
        await apply(simulation, absent)
        await simulation.rest()


async def _apply(simulation: Simulation, manifest: Manifest) -> None:
    resource, (namespace, name) = manifest.target
    wanted = with_metadata(manifest.document.value, **SERVER_FIELDS)
    current = simulation.cache.get(resource.qualified_name, namespace, name)
    if current and simulation.dump.origin.snapshots:
        wanted = _as_in_snapshot(simulation.dump, manifest, current, wanted)
    obj = _merged(manifest, current, wanted) if current else wanted
    if resource is NODES:
        await simulation.put(NODES, completed_node(simulation.dump, decoded(NODES, obj)))
        if not current:
            simulation.node_states[name] = "added"
    elif resource is SERVICES:  # only its selector matters, and its addresses are from another range
        if not current:
            await _check(simulation, manifest, _without_addresses(obj))
        await simulation.put(SERVICES, decoded(SERVICES, obj))
    elif resource in RELEVANT or resource is CONFIG_MAPS:  # which may be a policy's parameters
        await _send(simulation, manifest, "update" if current else "create", obj)
    elif "watch" in resource.verbs:
        await _check(simulation, manifest, wanted)


async def _send(simulation: Simulation, manifest: Manifest, verb: str, obj: Obj, **options: str) -> None:
    resource, (namespace, name) = manifest.target
    path = resource.group, resource.version, resource.plural, namespace, name if verb == "update" else ""
    await simulation.parts.registry.client(OPERATOR).send(request := Request(verb, *path, body=obj, options=options))
    for warning in request.warnings:
        simulation.notes.add(f"In {manifest.document.source}", f"{manifest.target}: {warning}")


async def _check(simulation: Simulation, manifest: Manifest, obj: Obj) -> None:
    """Validates an object that bears on no pod. The cluster may have it already, so no quota is held against it."""
    try:
        await _send(simulation, manifest, "create", obj, dryRun="All")
    except ApiError as error:
        if error.code in (400, 422):
            raise


def _without_addresses(service: Obj) -> Obj:
    given = service.get("spec") or EMPTY
    spec = {key: value for key, value in given.items() if key not in _ADDRESSES or value in ("None", ["None"])}
    ports = [{key: value for key, value in port.items() if key != "nodePort"} for port in given.get("ports") or ()]
    return {**service, "spec": {**spec, "ports": ports}}


def _as_in_snapshot(dump: Dump, manifest: Manifest, current: Obj, wanted: Obj) -> Obj:
    """What a snapshot left out of an object must not look like a change."""
    if manifest.resource is PODS:
        return marked_as_pruned(pruned(PODS, wanted))
    if manifest.resource not in WORKLOADS:
        return pruned(manifest.resource, wanted) if manifest.resource in RELEVANT else wanted
    kept, given = template_of(current), template_of(manifest.obj)
    if (digest := annotations_of(kept).get(DIGEST_ANNOTATION)) is None:
        return wanted
    if any(template_digest(given, each.salt) == digest for each in dump.origin.snapshots):
        restart = {key: text for key, text in annotations_of(given).items() if key == RESTARTED_AT}
        metadata = dig(wanted, "spec", "template", "metadata") or EMPTY
        template = {"metadata": {**metadata, "annotations": {**annotations_of(kept), **restart}}, "spec": kept["spec"]}
        wanted = with_value(wanted, ("spec", "template"), template)
    if dig(wanted, "spec", "volumeClaimTemplates"):  # which no update may change
        claims = dig(pruned(manifest.resource, wanted), "spec", "volumeClaimTemplates")
        wanted = with_value(wanted, ("spec", "volumeClaimTemplates"), claims)
    return wanted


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
        await _set_replicas(simulation, target, count)
        if owner := controller_of(simulation.cache.get(target.resource.qualified_name, *target.key) or EMPTY):
            simulation.notes.add("Their owners will undo the scaling", f"{target} ({owner['kind']} {owner['name']})")


async def _set_replicas(simulation: Simulation, target: Target, count: int) -> None:
    try:
        await simulation.client.patch(target.resource, *target.key, {"spec": {"replicas": count}}, subresource="scale")
    except NotFound:
        raise InputError(f"cannot scale {target}: it is deleted") from None
    except ApiError as error:
        raise InputError(f"cannot scale {target}: {error.message}") from None


async def autoscale(simulation: Simulation, change: Change) -> None:
    """Raises the workloads that the change has written, or given an autoscaler, to its minimum."""
    dump = simulation.dump
    written = {*(each.target for each in change.apply), *(target for target, _ in change.scale)}
    stand_ins = {(key[0], *identity): Target(DEPLOYMENTS, key) for key, identity in dump.stand_ins.items()}
    for label, autoscaler in (dump.autoscalers | change.autoscalers).items():
        namespace, kind, name = autoscaler.target
        built_in = (Target(each, (namespace, name)) for each in SCALABLE if each.kind == kind)
        target = stand_ins.get(autoscaler.target) or next(built_in, None)
        if target is None or not (target in written or label in change.autoscalers):
            continue
        replicas = dig(simulation.cache.get(target.resource.qualified_name, *target.key), "spec", "replicas")
        if replicas and replicas < autoscaler.minimum:  # an autoscaler leaves a workload at 0 alone
            if autoscaler.minimum > MAX_REPLICAS:
                raise InputError(f"the minimum of the {label} is over the limit of {MAX_REPLICAS:,} replicas")
            await simulation.settle()
            await _set_replicas(simulation, target, autoscaler.minimum)
            simulation.notes.add(
                "Raised to their autoscaler's minimum", f"{namespace}/{kind}/{name} ({autoscaler.minimum})"
            )


async def delete(simulation: Simulation, targets: Sequence[Target]) -> None:
    displaced: list[Obj] = []
    for target in targets:
        try:
            with suppress(NotFound):
                await simulation.client.delete(target.resource, *target.key, propagation="Background")
        except ApiError as error:
            raise InputError(f"cannot delete {target}: {error.message}") from None
        if target.resource is NODES:
            simulation.node_states[target.key[1]] = "deleted"
            displaced += simulation.pods_on(target.key[1])
    for pod in displaced:
        simulation.outcomes.record(pod, "lost", "its node is deleted")
    await simulation.settle()
    await node_failure.remove(simulation, displaced)
    await simulation.rest()
