"""kubette and kube-scheduler, each on its own API server, allocate and refuse alike in 300 seeded scenarios."""

import asyncio
import itertools
import json
import os
import re
from collections import Counter
from contextlib import suppress

import pytest

from kubette.api.errors import AlreadyExists
from kubette.api.objects import condition_of, name_of, with_metadata
from kubette.api.resources import (
    DEVICE_CLASSES,
    NAMESPACES,
    NODES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    SERVICE_ACCOUNTS,
)
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from kubette.scheduler.plugins.devices.allocator import AllocationError, Allocator, Steps
from kubette.scheduler.plugins.devices.requests import allocation_for, requests_of
from kubette.scheduler.state.devices import Pool
from kubette.tasks import Scope
from tests.scheduler.devices.scenarios import scenario
from tests.scheduler.objects import manifest
from tests.support.polling import eventually
from tools.upstream import scheduler

NAMESPACE, SCENARIOS = "devices", 300
FIRST_SEED = int(os.environ.get("KUBETTE_FIRST_SEED", 0))
OURS = {"scenario": "devices"}


@pytest.fixture
async def upstream(upstream_api):
    scope = Scope()
    client = HttpClient(load_connection(upstream_api.kubeconfig), scope)
    yield client
    await client.call("deletecollection", PODS, NAMESPACE, body={"gracePeriodSeconds": 0})
    for resource in (NODES, RESOURCE_SLICES, DEVICE_CLASSES):
        await client.call("deletecollection", resource, options={"labelSelector": "scenario=devices"})
    await scope.stop()
    await client.close()


async def create(client, resource, objects):
    pending = iter(objects)

    async def work():
        for obj in pending:
            labelled = with_metadata(obj, labels={**obj["metadata"].get("labels", {}), **OURS})
            await client.create(
                resource, with_metadata(labelled, namespace=NAMESPACE) if resource.namespaced else labelled
            )

    await asyncio.gather(*(work() for _ in range(8)))


async def furnish(client, scenarios):
    namespace = manifest("v1", "Namespace", NAMESPACE, {"resource.kubernetes.io/admin-access": "true"})
    await create(client, NAMESPACES, [namespace])
    with suppress(AlreadyExists):
        await create(client, SERVICE_ACCOUNTS, [manifest("v1", "ServiceAccount", "default")])
    await create(client, NODES, [each.node for each in scenarios])
    await create(client, RESOURCE_SLICES, [obj for each in scenarios for obj in each.slices])
    await create(client, DEVICE_CLASSES, [obj for each in scenarios for obj in each.classes])


def verdict(pod):
    """The node or the refusal, without the count of the other scenarios' nodes."""
    message = (condition_of(pod, "PodScheduled") or {}).get("message", "")
    return pod["spec"].get("nodeName") or re.sub(r"\b\d{3} node", "N node", message)


async def play(client, turns, settle):
    """Each pod's verdict and what its claims then hold. Refused pods are deleted, so that they are not tried again."""
    await create(client, RESOURCE_CLAIMS, [claim for _, claims in turns for claim in claims])
    await create(client, PODS, [pod for pod, _ in turns])

    async def decided():
        await settle()
        pods = await client.list(PODS, NAMESPACE)
        return all(map(verdict, pods)) and {name_of(pod): pod for pod in pods}

    pods = await eventually(decided, every=0.2)
    claims = {name_of(claim): claim for claim in await client.list(RESOURCE_CLAIMS, NAMESPACE)}
    unbound = {"fieldSelector": "spec.nodeName="}
    await client.call("deletecollection", PODS, NAMESPACE, body={"gracePeriodSeconds": 0}, options=unbound)
    return {
        name_of(pod): (
            verdict(pods[name_of(pod)]),
            [summary(claims[entry["resourceClaimName"]]) for entry in pod["spec"]["resourceClaims"]],
        )
        for pod, _ in turns
    }


def summary(claim):
    status = claim.get("status", {})
    users = [each["name"] for each in status.get("reservedFor", ())]
    return {"allocation": status.get("allocation"), "users": users, "finalizers": claim["metadata"].get("finalizers")}


def without_empty_lists(value):
    if isinstance(value, dict):
        return {key: without_empty_lists(item) for key, item in value.items() if item != []}
    return list(map(without_empty_lists, value)) if isinstance(value, list) else value


def in_any_slice_order(parts, played, claims):
    """All that our allocator answers when it takes the node's slices in one order or another, as upstream does."""
    tracker, named = parts.devices, [with_metadata(claim, namespace=NAMESPACE) for claim in claims]
    pools = tracker.inventory.pools_of(parts.cache.nodes[played.name])
    slices = [
        Pool(pool.driver, pool.name, list(devices), pool.is_complete, pool.duplicate)
        for pool in pools
        if pool.driver == played.slices[0]["spec"]["driver"]
        for _, devices in itertools.groupby(pool.devices, lambda device: id(device.slice))
    ]
    for order in itertools.permutations(slices):
        wanted = [(f"{NAMESPACE}/{name_of(claim)}", requests_of(claim, tracker.find_class)) for claim in named]
        try:
            found = Allocator(wanted, order, (), Steps()).allocate()
        except AllocationError as error:
            yield f'running "DynamicResources" filter plugin: {error}'
        else:
            made = zip(named, found, strict=True) if found else ()
            yield [without_empty_lists(allocation_for(claim, picks, tracker.find_class)) for claim, picks in made]


async def test_both_schedulers_allocate_and_refuse_alike(upstream_api, upstream, world, tmp_path):
    scenarios = [scenario(FIRST_SEED + n) for n in range(SCENARIOS)]
    for client in (world.client, upstream):
        await furnish(client, scenarios)
    kinds, differences = Counter(), {}
    with scheduler(tmp_path, upstream_api.kubeconfig):
        for turn in range(3):
            playing = [each for each in scenarios if turn < len(each.turns)]
            turns = [each.turns[turn] for each in playing]
            ours = await play(world.client, turns, world.settle)
            theirs = await play(upstream, turns, world.settle)
            for played, (pod, claims) in zip(playing, turns, strict=True):
                said, held = theirs[name_of(pod)]
                kinds["placed" if said == played.name else "error" if said.startswith("running") else "refused"] += 1
                if ours[name_of(pod)] == (said, held):
                    continue
                answer = [each["allocation"] for each in held] if said == played.name else said
                if len(played.slices) == 1 or answer not in in_any_slice_order(world.parts, played, claims):
                    differences[name_of(pod)] = {"ours": ours[name_of(pod)], "theirs": (said, held)}
    assert not differences, "\n".join(f"{name}: {json.dumps(each)}" for name, each in differences.items())
    assert min(kinds["placed"], kinds["refused"]) > 100 and kinds["error"] > 10
