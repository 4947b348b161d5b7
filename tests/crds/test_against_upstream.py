"""CRDs, their objects, webhook configurations and policies get upstream's defaults and verdicts."""

from pathlib import Path

import yaml

from kubette.api.requests import JSON_PATCH, MERGE_PATCH, Request
from kubette.fieldmanager.json_patch import merge_patch
from tests.support.both_servers import DRY_RUN, applying
from tests.support.definitions import definition, object_of, version, widget


def cases(name):
    return yaml.load(Path(__file__).with_name(name).read_text(), yaml.CSafeLoader)


def crd_for(case):
    schema = {**(object_of(f=case["field"]) if "field" in case else {"type": "object"}), **case.get("schema", {})}
    crd = definition(version(schema=schema, **case.get("version", {})))
    return {**crd, **{key: crd[key] | case.get(key, {}) for key in ("metadata", "spec")}}


async def test_definitions(both):
    requests = {str(case): both.dry_create(crd_for(case)) for case in cases("definitions.yaml")}
    assert await both.differences(requests) == []


async def test_values(both):
    table, group = cases("values.yaml"), "values.example.com"
    schema = object_of(**{f"f{index}": schema for index, (schema, _) in enumerate(table)})
    await both.define(definition(version(schema=schema), group=group))
    await both.answers(applying(widget(api_version=f"{group}/v1")))

    def adding(key, value):
        patch = [{"op": "add", "path": f"/{key}", "value": value}]
        return Request("patch", group, "v1", "widgets", "", "a", "", patch, DRY_RUN, JSON_PATCH)

    found = await both.differences(
        {f"{value!r} for {row[0]}": adding(f"f{index}", value) for index, row in enumerate(table) for value in row[1]}
    )
    assert found == []


async def test_updates_subresources_and_versions(both):
    group = "updates.example.com"
    size = {"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf", "message": "may only grow"}]}
    status = object_of(size={"type": "integer", "maximum": 9}, selector={"type": "string"}) | {"default": {"size": 0}}
    scale = {
        "specReplicasPath": ".spec.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".status.selector",
    }
    shared = {"subresources": {"status": {}, "scale": scale}}
    first = object_of(spec=object_of(size=size, mode={"type": "string", "default": "auto"}), status=status)
    second = object_of(spec=object_of(size=size, mode={"type": "string"}, extra={"type": "string"}), status=status)
    versions = (
        version("v1", first, selectableFields=[{"jsonPath": ".spec.size"}], **shared),
        version("v1beta1", second, storage=False, deprecated=True, **shared),
    )
    await both.define(definition(*versions, group=group))

    def patch(body, subresource="", served="v1"):
        return Request("patch", group, served, "widgets", "", "a", subresource, body, {}, MERGE_PATCH)

    def sized(wanted):
        options = {"fieldSelector": f"spec.size={wanted}"}
        return Request("list", group, "v1", "widgets", options=options)

    found = await both.differences(
        {
            "create": applying(widget(api_version=f"{group}/v1", spec={"size": 2}, status={"size": 1})),
            "conflict": applying(widget(api_version=f"{group}/v1", spec={"size": 3}), fieldManager="b"),
            "shrink": patch({"spec": {"size": 1}}),
            "label": patch({"metadata": {"labels": {"a": "b"}, "finalizers": ["plain"], "other": 1}}),
            "status": patch({"metadata": {"labels": None}, "spec": {"size": 7}, "status": {"size": 2}}, "status"),
            "bad status": patch({"status": {"size": -1, "selector": 1}}, "status"),
            "big status": patch({"status": {"size": 10}}, "status"),
            "scale down": patch({"spec": {"replicas": 1}}, "scale"),
            "scale up": patch({"spec": {"replicas": 4}}, "scale"),
            "selected": sized(4),
            "not selected": sized(2),
            "no kind": patch({"kind": None}),
            "old version": Request("get", group, "v1beta1", "widgets", "", "a"),
            "write through it": patch({"spec": {"size": 5, "mode": None}}, served="v1beta1"),
        }
    )
    assert found == []


async def test_admission_configurations(both):
    requests = {}
    for kind, (valid, *changes) in cases("configurations.yaml").items():
        for change in ({}, *changes):
            content = merge_patch(valid, change)
            obj = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "a"}}
            obj |= {"webhooks": [content]} if "Webhook" in kind else {"spec": content}
            requests[f"{kind} {change}"] = both.dry_create(obj)
    found = await both.differences(requests)
    assert found == []
