"""Every kind outside pods and workloads goes through the same real writes on both servers."""

import secrets
from dataclasses import replace

import pytest

from kubette.api.objects import annotations_of, key_of, name_of, with_metadata
from kubette.api.requests import APPLY_PATCH, MERGE_PATCH, Request
from kubette.api.resources import API_SERVICES, CONFIG_MAPS, JOBS, NAMESPACES
from tools.fuzz.session import CREATE_ONLY, SEEDS, load_seeds, resource_of

FILES = ("core", "network", "storage", "autoscaling", "devices", "apiserver")
FIELDS = (
    *("status.phase", "type", "reason", "source", "reportingComponent", "reportingController", "involvedObject.kind"),
    *("regarding.kind", "spec.type", "spec.clusterIP", "spec.unschedulable", "spec.signerName", "spec.nodeName"),
    *("spec.driver", "spec.pool.name", "spec.volumeName", "name"),
)


def life_of(seed, selectable):
    """Named requests, in order."""
    resource, (namespace, name) = resource_of(seed), key_of(seed)
    get = Request("get", resource.group, resource.version, resource.plural, namespace, name)
    patch, dry = replace(get, verb="patch", patch_type=MERGE_PATCH), {"dryRun": "All"}
    delete = replace(get, verb="delete")
    yield "put while absent", replace(get, verb="update", body=seed, options=dry)
    yield "apply", replace(patch, body=seed, patch_type=APPLY_PATCH, options={"fieldManager": "applier"})
    yield "put without a version", replace(get, verb="update", body=seed, options=dry)
    yield "bare finalizer", replace(patch, body={"metadata": {"finalizers": ["bare"]}}, options=dry)
    yield "label", replace(patch, body={"metadata": {"labels": {"changed": "yes"}}})
    if "status" in resource.subresources:
        body = {"metadata": {"labels": {"by": "status"}}, "status": seed.get("status", {})}
        yield "status", replace(patch, subresource="status", body=body)
    yield "get", get
    for field in selectable:
        yield f"select {field}", replace(get, verb="list", name="", options={"fieldSelector": f"{field}=absent"})
    yield "orphan", replace(delete, body={"propagationPolicy": "Orphan", "dryRun": ["All"]})
    yield "delete", delete
    yield "release", replace(patch, body={"metadata": {"finalizers": None}})
    if resource == NAMESPACES:
        yield "finalize", replace(get, verb="update", subresource="finalize", body={**seed, "spec": {}})
    yield "get when deleted", get


def stored_seeds(file):
    """Not those that act on other requests, or that upstream writes to by itself."""
    for seed in load_seeds([SEEDS / f"{file}.yaml"]):
        if resource_of(seed) == NAMESPACES:
            yield with_metadata(seed, name=f"life-{secrets.token_hex(4)}", finalizers=None)
        elif CREATE_ONLY not in annotations_of(seed) and resource_of(seed) != API_SERVICES:
            yield seed


@pytest.mark.parametrize("file", FILES)
async def test_an_object_lives_and_dies_as_upstream(both, file):
    found, seen = [], set()
    for seed in stored_seeds(file):
        resource = resource_of(seed)
        placed = with_metadata(seed, namespace=both.namespace if resource.namespaced else None)
        steps = life_of(placed, () if resource in seen else FIELDS)
        found += await both.differences({f"{seed['kind']} {name_of(seed)}, {step}": each for step, each in steps})
        seen.add(resource)
    assert seen
    assert not found, "\n".join(found)


async def test_a_create_ignores_a_resource_version_that_is_no_number(both):
    for index, version in enumerate(("abc", "00", "-1", "9" * 30, "1")):
        body = {"metadata": {"name": f"c{index}", "resourceVersion": version}}
        assert (await both("create", CONFIG_MAPS, body=body)).code == (500 if version == "1" else 201)


async def test_deleting_jobs_without_a_policy_warns(both):
    assert (await both("deletecollection", JOBS)).warnings
    assert not (await both("deletecollection", JOBS, propagationPolicy="Orphan")).warnings
