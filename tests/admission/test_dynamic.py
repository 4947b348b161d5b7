"""What cannot be compared with upstream: Services, timing and repair."""

import asyncio
import threading

import pytest

from kubette.admission.dynamic.matching import Matcher
from kubette.api.errors import ApiError
from kubette.api.objects import revision_of
from kubette.api.requests import Request
from tests.support.definitions import definition, object_of, version, widget
from tests.support.plane import running_plane
from tests.support.webhooks import SERVICE, patching, registration, webhook_server

CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}


@pytest.fixture
async def server(tmp_path):
    async with webhook_server(tmp_path) as running:
        yield running


def validating(*hooks):
    return registration("ValidatingWebhookConfiguration", webhooks=list(hooks))


def mutating(*hooks):
    return registration("MutatingWebhookConfiguration", webhooks=list(hooks))


def by_service(server, **fields):
    hook = server.hook("deny", {"allowed": False}, **fields)
    return hook | {"clientConfig": {"service": SERVICE | {"path": "/deny"}, "caBundle": server.ca_bundle}}


async def test_a_service_is_reached_at_the_address_that_it_is_mapped_to(server):
    async with running_plane(services={"default/hooks": f"127.0.0.1:{server.port}"}) as plane:
        await plane.create(validating(by_service(server)))
        with pytest.raises(ApiError, match="denied the request"):
            await plane.create(CONFIG_MAP)


async def test_an_unmapped_service_fails_under_its_policy_and_never_blocks_its_own_repair(plane, server):
    configuration = await plane.create(validating(by_service(server, resources=["*"])))
    with pytest.raises(ApiError, match=r'failed calling webhook "deny\.example\.com"'):
        await plane.create(CONFIG_MAP)
    await plane.patch(configuration, {"webhooks": [by_service(server, resources=["*"], failurePolicy="Ignore")]})
    await plane.create(CONFIG_MAP)
    assert not server.calls


async def test_a_silent_webhook_times_out(plane, server):
    await plane.create(validating(server.hook("silent", lambda _: asyncio.Event().wait(), timeoutSeconds=1)))
    with pytest.raises(ApiError, match="timeout=1s"):
        await plane.create(CONFIG_MAP)


async def test_validating_webhooks_run_at_once_and_warn_even_when_one_denies(plane, server):
    both_called = asyncio.Barrier(2)

    async def meet(response):
        await both_called.wait()
        return response

    first = server.hook("first", lambda _: meet({"allowed": False}))
    await plane.create(validating(first, server.hook("second", lambda _: meet({"allowed": True, "warnings": ["w"]}))))
    request = Request("create", "", "v1", "configmaps", "default", body=CONFIG_MAP)
    with pytest.raises(ApiError, match=r'"first\.example\.com" denied'):
        await plane.client.send(request)
    assert request.warnings == ["w"]


async def test_an_injected_container_is_defaulted_and_passes_the_built_in_plugins_again(plane, server):
    sidecar = {"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "proxy:1"}}
    await plane.create(mutating(server.hook("inject", patching(sidecar), ["pods"])))
    spec = {"containers": [{"name": "app", "image": "app:1"}]}
    pod = await plane.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
    app, injected = pod["spec"]["containers"]
    assert injected["imagePullPolicy"] == "IfNotPresent"
    assert injected["volumeMounts"] == app["volumeMounts"]


async def test_a_patch_may_be_base64_with_line_breaks(plane, server):
    answer = patching({"op": "add", "path": "/data", "value": {"a": "b"}})
    answer["patch"] = f"{answer['patch'][:10]}\r\n{answer['patch'][10:]}\n"
    await plane.create(mutating(server.hook("wrapped", answer)))
    assert (await plane.create(CONFIG_MAP))["data"] == {"a": "b"}


async def test_a_patch_that_does_not_apply_is_an_error_whatever_the_policy(plane, server):
    missing = patching({"op": "remove", "path": "/absent"})
    await plane.create(mutating(server.hook("broken", missing, failurePolicy="Ignore")))
    with pytest.raises(ApiError, match="Internal error"):
        await plane.create(CONFIG_MAP)


async def test_a_scale_is_mutated_as_a_scale_and_a_custom_resource_is_pruned_again(plane, server):
    scale = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    schema = object_of(spec=object_of(size={"type": "integer"}))
    await plane.create(definition(version(schema=schema, subresources={"scale": scale})))
    await plane.settle()
    replicas = patching({"op": "add", "path": "/spec/replicas", "value": 3})
    await plane.create(mutating(server.hook("cap", replicas, ["widgets/*"])))
    assert (await plane.create(widget(spec={"size": 1})))["spec"] == {"size": 1}
    await plane.patch(widget(), {"spec": {"replicas": 9}}, subresource="scale")
    assert (await plane.current(widget()))["spec"] == {"size": 3}
    assert server.calls[-1][1]["kind"] == {"group": "autoscaling", "version": "v1", "kind": "Scale"}


async def test_a_policy_denies_until_its_parameter_kind_exists(plane):
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    policy = {
        "paramKind": {"apiVersion": "example.com/v1", "kind": "Widget"},
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name == params.allowed"}],
    }
    reference = {"name": "a", "parameterNotFoundAction": "Deny"}
    binding = {"policyName": "test", "validationActions": ["Deny"], "paramRef": reference}
    await plane.create(registration("ValidatingAdmissionPolicy", spec=policy))
    await plane.create(registration("ValidatingAdmissionPolicyBinding", spec=binding))
    with pytest.raises(ApiError, match="failed to find resource referenced by paramKind"):
        await plane.create(CONFIG_MAP)
    await plane.create(definition())
    await plane.settle()
    await plane.create(widget(allowed="a"))
    await plane.create(CONFIG_MAP)
    with pytest.raises(ApiError, match="failed expression"):
        await plane.create(CONFIG_MAP | {"metadata": {"name": "b"}})


async def test_a_costly_policy_lets_others_through_and_asks_the_authorizer_on_the_loop(monkeypatch):
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    unique = "object.data.all(a, object.data.exists_one(b, object.data[a] == object.data[b]))"
    validations = [{"expression": unique}, {"expression": "authorizer.path('/').check('get').allowed()"}]
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}
    threads, decide = set(), Matcher.decide
    monkeypatch.setattr(Matcher, "decide", lambda *asked: threads.add(threading.current_thread()) or decide(*asked))
    async with running_plane(frozen=False) as plane:
        await plane.create(registration("ValidatingAdmissionPolicy", spec=policy))
        binding = {"policyName": "test", "validationActions": ["Deny"]}
        await plane.create(registration("ValidatingAdmissionPolicyBinding", spec=binding))
        data = {f"k{number}": str(number) for number in range(150)}
        with pytest.raises(ApiError, match=r"failed expression: object\.data"):
            await plane.create(CONFIG_MAP | {"data": data | {"k149": "148"}})
        costly = asyncio.create_task(plane.create(CONFIG_MAP | {"data": data}))
        await asyncio.sleep(0)
        cheap = await plane.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}})
        assert revision_of(cheap) < revision_of(await costly)
    assert threads == {threading.current_thread()}
