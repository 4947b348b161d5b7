"""Discovery, OpenAPI and health, beside a real kube-apiserver where it has the answer."""

import json

import pytest

from kubette.client.discovery import AGGREGATED
from kubette.server.discovery import openapi_v2
from tests.support.polling import eventually
from tests.support.programs import kubectl_for
from tools.schema.__main__ import group_versions, path_of, without_prose

WIDGETS = "/apis/example.com/v1/namespaces/default/widgets"


def widgets(*versions):
    size = {"type": "integer", "description": "How large it is."}
    spec = {"type": "object", "properties": {"size": size, "note": {"type": "string", "nullable": True}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [
                {"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in versions
            ],
        },
    }


async def test_discovery_is_upstreams(wire, upstream_api):
    for group, version in group_versions(upstream_api):
        if (ours := await wire.get(path := path_of(group, version))).status == 200:  # other tests add groups there
            assert ours.json == upstream_api.get_json(path)
    plain, aggregated = (await wire.get("/apis")).json["groups"], (await wire.get("/apis", AGGREGATED)).json["items"]
    assert plain == upstream_api.get_json("/apis")["groups"][: len(plain)]
    assert aggregated == upstream_api.get_json("/apis", AGGREGATED)["items"][: len(plain)]
    assert (await wire.get("/api", AGGREGATED)).json == upstream_api.get_json("/api", AGGREGATED)


@pytest.mark.parametrize("path", ["api/v1", "apis/apps/v1", "apis/rbac.authorization.k8s.io/v1"])
async def test_openapi_v3_is_upstreams_without_prose(wire, upstream_api, path):
    ours = (await wire.get((await wire.get("/openapi/v3")).json["paths"][path]["serverRelativeURL"])).json
    theirs = upstream_api.get_json(f"/openapi/v3/{path}")
    schemas = without_prose(theirs["components"]["schemas"])
    assert all(schema == schemas[name] for name, schema in ours["components"]["schemas"].items())
    for url, item in ours["paths"].items():
        for method in item.keys() - {"parameters"}:
            for key in ("operationId", "x-kubernetes-action", "x-kubernetes-group-version-kind"):
                assert item[method][key] == theirs["paths"][url][method][key]


async def test_a_crd_changes_the_etag_and_its_versions_come_in_order_of_maturity(wire):
    cached = {"Accept": AGGREGATED, "If-None-Match": (await wire.get("/apis", AGGREGATED)).headers["ETag"]}
    assert (await wire.get("/apis", headers=cached)).status == 304
    await wire.plane.create(widgets("v1alpha1", "v1", "v2beta1", "v10", "other"))
    await wire.plane.settle()
    group = (await wire.get("/apis", headers=cached)).json["items"][-1]
    assert [each["version"] for each in group["versions"]] == ["v10", "v1", "v2beta1", "v1alpha1", "other"]
    assert (await wire.get("/apis/example.com")).json["preferredVersion"]["version"] == "v10"


async def test_kubectl_explains_and_applies_lists_of_custom_resources(wire):
    await wire.plane.create(widgets("v1"))
    await wire.plane.settle()
    for output in ("plaintext", "plaintext-openapiv2"):
        assert "How large it is." in await wire.kubectl("explain", "widget.spec.size", "--output", output)
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"note": None}}
    await wire.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": [widget]}))
    assert (await wire.get(WIDGETS)).json["items"][0]["kind"] == "Widget"
    typo = await wire.run_kubectl("create", "-f", "-", stdin=json.dumps(widget | {"spec": {"sise": 1}}))
    assert 'unknown field "spec.sise"' in typo.stderr


async def test_openapi_v2_as_json_resolves_every_reference(wire):
    answer = await wire.get("/openapi/v2")
    names = {part.partition('"')[0] for part in answer.text.split('"#/definitions/')[1:]}
    assert "io.k8s.api.core.v1.Pod" in names
    assert names <= answer.json["definitions"].keys()


async def test_a_crd_is_published_as_upstream_publishes_it(wire, upstream_api):
    text, unknown = {"type": "string"}, {"x-kubernetes-preserve-unknown-fields": True}
    embedded = {"type": "object", "x-kubernetes-embedded-resource": True}
    fields = {
        "free": {"type": "object", **unknown},
        "text": {**text, **unknown, "example": "x"},
        "list": {"type": "array", "items": text, **unknown},
        "nullable": {**text, "nullable": True},
        "port": {"x-kubernetes-int-or-string": True},
        "template": {**embedded, "properties": {"spec": text}},
        "any": {**embedded, **unknown},
        "map": {"type": "object", "additionalProperties": {**text, "nullable": True}, "required": ["a"]},
    }
    crd = json.loads(json.dumps(widgets("v1", "v2")).replace("example.com", "openapi.test"))
    first, second = crd["spec"]["versions"]
    first["schema"] = {"openAPIV3Schema": {"type": "object", "properties": fields, "required": ["nullable", "port"]}}
    first["selectableFields"] = [{"jsonPath": ".text"}]
    second["schema"] = {"openAPIV3Schema": {"type": "object", **unknown}}
    crd["spec"]["versions"].append({**second, "name": "v3", "storage": False, "schema": {"openAPIV3Schema": unknown}})
    await wire.plane.create(crd)
    kubectl = kubectl_for(upstream_api.kubeconfig)
    kubectl("create", "-f", "-", stdin=json.dumps(crd))

    async def published():
        in_v2 = b"test.openapi.v2.Widget" in upstream_api.get("/openapi/v2")[1]
        return in_v2 and all(upstream_api.get(f"/openapi/v3/apis/openapi.test/v{n}")[0] == 200 for n in (1, 2))

    try:
        await eventually(published)
        for path in ("/openapi/v2", "/openapi/v3/apis/openapi.test/v1", "/openapi/v3/apis/openapi.test/v2"):
            ours, theirs = (
                without_prose({name: each for name, each in schemas.items() if name.startswith("test.openapi.")})
                for document in ((await wire.get(path)).json, upstream_api.get_json(path))
                for schemas in [document.get("definitions") or document["components"]["schemas"]]
            )
            assert ours == theirs
    finally:
        kubectl("delete", "--wait=false", "-f", "-", stdin=json.dumps(crd))


async def test_openapi_v2_builds_only_the_crd_that_is_new(wire, monkeypatch):
    await wire.plane.create(widgets("v1"))
    await wire.get("/openapi/v2")
    built, build = [], openapi_v2.part_from_v3
    monkeypatch.setattr(openapi_v2, "part_from_v3", lambda *part, **how: built.extend(part[1]) or build(*part, **how))
    await wire.plane.create(json.loads(json.dumps(widgets("v1")).replace("example.com", "other.test")))
    assert {"com.example.v1.Widget", "test.other.v1.Widget"} < (await wire.get("/openapi/v2")).json[
        "definitions"
    ].keys()
    assert built == ["test.other.v1.Widget", "test.other.v1.WidgetList"]


async def test_health_reports_a_store_that_fails(wire, monkeypatch):
    assert (await wire.get("/livez?verbose")).text == "[+]ping ok\n[+]etcd ok\nlivez check passed\n"
    monkeypatch.setattr(wire.plane.store, "health", lambda: "the disk is full")
    failed = await wire.get("/readyz")
    assert (failed.status, failed.text.splitlines()[1]) == (500, "[-]etcd failed: the disk is full")
    assert (await wire.get("/readyz", token="")).text.splitlines()[1] == "[-]etcd failed: reason withheld"
    assert "the disk is full" in (await wire.get("/readyz/etcd")).text
    assert (await wire.get("/readyz?exclude=etcd")).text == "ok"
    assert (await wire.get("/readyz/absent")).status == 404


async def test_every_path_that_the_root_lists_is_served(wire):
    paths = (await wire.get("/")).json["paths"]
    assert {"/apis/apps/v1", "/healthz/ping", "/version"} <= set(paths)
    assert {path: (await wire.get(path)).status for path in paths} == dict.fromkeys(paths, 200)


async def test_openapi_follows_a_crd_that_changes(wire):
    async def url():
        await wire.plane.settle()
        return (await wire.get("/openapi/v3")).json["paths"]["apis/example.com/v1"]["serverRelativeURL"]

    crd = await wire.plane.create(widgets("v1"))
    before = await url()
    await wire.plane.patch(crd, json.loads(json.dumps({"spec": crd["spec"]}).replace("large", "small")))
    assert await url() != before
    assert "How small it is." in (await wire.get(await url())).text
