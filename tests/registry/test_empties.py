"""An explicit `[]` or `{}` counts wherever it does upstream."""

import pytest

from kubette.api.requests import APPLY_PATCH
from kubette.api.resources import PODS, SECRETS
from tests.support.definitions import definition, object_of, version
from tests.support.webhooks import registration, webhook_server
from tools.fuzz.session import load_seeds, resource_of

KINDS = (
    "CustomResourceDefinition",
    "HorizontalPodAutoscaler",
    "NetworkPolicy",
    "ResourceClaimTemplate",
    "Role",
    "Secret",
    "StorageClass",
)
HOOK = {"name": "a.example.com", "clientConfig": {"url": "https://127.0.0.1:1/"}, "sideEffects": "None"}
HOOK["admissionReviewVersions"] = ["v1"]


async def test_each_list_and_map_of_these_kinds_gets_upstreams_answer_when_empty(both):
    """`python -m tools.fuzz --empties` tries every kind."""
    seen = set()
    for seed in load_seeds():
        if seed["kind"] in KINDS:
            await both.running.sweep_empties(seed, seen)
    assert not both.running.report.differing, str(both.running.report)
    assert len(seen) > 20


@pytest.mark.parametrize(
    ("obj", "code"),
    [
        ({"apiVersion": "v1", "kind": "Secret", "immutable": True, "data": {}}, 422),
        ({"apiVersion": "v1", "kind": "ConfigMap", "immutable": True, "data": {}}, 200),
        ({"apiVersion": "v1", "kind": "ConfigMap", "binaryData": {"a": None}}, 200),
        ({"apiVersion": "v1", "kind": "ConfigMap", "immutable": True, "binaryData": {"a": None}}, 422),
        ({"apiVersion": "v1", "kind": "Secret", "immutable": True, "data": {"a": None}}, 422),
        ({"apiVersion": "v1", "kind": "Secret", "immutable": True, "data": {"a": ""}}, 200),
        ({"apiVersion": "v1", "kind": "Secret", "immutable": True, "data": {"a": None}, "stringData": {"a": ""}}, 200),
        (registration("ValidatingWebhookConfiguration", webhooks=[{**HOOK, "rules": []}]), 200),
    ],
)
async def test_applying_an_empty_value_again(both, obj, code):
    body = {**obj, "metadata": {"name": both.namespace}}
    apply = ("patch", resource_of(obj), both.namespace, "", body, APPLY_PATCH)
    try:
        assert [(await both(*apply, fieldManager="a")).code for _ in range(2)] == [201, code]
    finally:
        await both.ask("delete", resource_of(obj), both.namespace)


async def test_an_update_with_null_bytes_takes_the_key_from_its_manager(both):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"a": None}}
    await both("patch", SECRETS, "a", "", secret, APPLY_PATCH, fieldManager="first")
    updated = await both("update", SECRETS, "a", body=secret, fieldManager="second")
    assert [entry["manager"] for entry in updated.body["metadata"]["managedFields"].values()] == ["second"]


async def test_an_empty_keyword_restricts_neither_a_default_nor_a_rule(both):
    ruled = {"type": "string", "default": "a", "x-kubernetes-validations": [{"rule": "self != ''"}]}
    schemas = {word: object_of(a={**ruled, word: []}) for word in ("enum", "oneOf", "anyOf", "allOf", "items")}
    requests = {word: both.dry_create(definition(version(schema=schema))) for word, schema in schemas.items()}
    assert not await both.differences(requests)


async def test_a_pod_may_not_have_these_even_empty(both):
    for fields, code in (({"overhead": {}}, 403), ({"resources": {"claims": []}}, 422)):
        body = {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}], **fields}}
        assert (await both("create", PODS, body=body)).code == code


async def test_a_webhook_sees_an_empty_list_that_is_stored_as_null(plane, tmp_path):
    async with webhook_server(tmp_path) as hooks:
        hook = hooks.hook("a", {"allowed": True}, ["roles"])
        await plane.create(registration("ValidatingWebhookConfiguration", webhooks=[hook]))
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "a"}, "rules": []}
        assert (await plane.create(role))["rules"] is None
    assert [request["object"]["rules"] for _, request in hooks.calls] == [[]]
