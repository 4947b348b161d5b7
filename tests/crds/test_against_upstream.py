"""CRDs, their objects, webhook configurations and policies get upstream's defaults and verdicts."""

from pathlib import Path

import yaml

from kubette.api.requests import JSON_PATCH, MERGE_PATCH, Request
from kubette.fieldmanager.json_patch import merge_patch
from tests.support.both_servers import DRY_RUN
from tests.support.definitions import definition, object_of, version, widget


def cases(name):
    return yaml.load(Path(__file__).with_name(name).read_text(), yaml.CSafeLoader)


async def side_by_side(answers):
    """Ours and upstream's, each by the label of the case."""
    both = {label: await pending for label, pending in answers.items()}
    return ({label: pair[side] for label, pair in both.items()} for side in (0, 1))


def crd_for(case):
    schema = {**(object_of(f=case["field"]) if "field" in case else {"type": "object"}), **case.get("schema", {})}
    crd = definition(version(schema=schema, **case.get("version", {})))
    return {**crd, **{key: crd[key] | case.get(key, {}) for key in ("metadata", "spec")}}


async def test_definitions(pair):
    ours, theirs = await side_by_side(
        {str(case): pair.dry_create(crd_for(case), "customresourcedefinitions") for case in cases("definitions.yaml")}
    )
    assert ours == theirs


async def test_values(pair):
    table, group = cases("values.yaml"), "values.example.com"
    schema = object_of(**{f"f{index}": schema for index, (schema, _) in enumerate(table)})
    await pair.define(definition(version(schema=schema), group=group))
    await pair.apply(widget(api_version=f"{group}/v1"), "widgets")

    def adding(key, value):
        patch = [{"op": "add", "path": f"/{key}", "value": value}]
        return pair.answers(Request("patch", group, "v1", "widgets", "", "a", "", patch, DRY_RUN, JSON_PATCH))

    ours, theirs = await side_by_side(
        {f"{value!r} for {row[0]}": adding(f"f{index}", value) for index, row in enumerate(table) for value in row[1]}
    )
    assert ours == theirs


async def test_updates_subresources_and_versions(pair):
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
    await pair.define(definition(*versions, group=group))

    def patch(body, subresource="", served="v1"):
        return pair.answers(Request("patch", group, served, "widgets", "", "a", subresource, body, {}, MERGE_PATCH))

    def sized(wanted):
        options = {"fieldSelector": f"spec.size={wanted}"}
        return pair.answers(Request("list", group, "v1", "widgets", options=options))

    ours, theirs = await side_by_side(
        {
            "create": pair.apply(widget(api_version=f"{group}/v1", spec={"size": 2}, status={"size": 1}), "widgets"),
            "conflict": pair.apply(widget(api_version=f"{group}/v1", spec={"size": 3}), "widgets", fieldManager="b"),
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
            "old version": pair.answers(Request("get", group, "v1beta1", "widgets", "", "a")),
            "write through it": patch({"spec": {"size": 5, "mode": None}}, served="v1beta1"),
        }
    )
    assert ours == theirs


async def test_admission_configurations(pair):
    answers = {}
    for kind, (valid, *changes) in cases("configurations.yaml").items():
        for change in ({}, *changes):
            content = merge_patch(valid, change)
            obj = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "a"}}
            obj |= {"webhooks": [content]} if "Webhook" in kind else {"spec": content}
            answers[f"{kind} {change}"] = pair.dry_create(obj, f"{kind.lower()}s".replace("ys", "ies"))
    ours, theirs = await side_by_side(answers)
    assert ours == theirs
