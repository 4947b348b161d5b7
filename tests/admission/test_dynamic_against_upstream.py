"""Webhooks get the same reviews from both servers, and their answers and policies' verdicts have the same effect.

Everything is bound to one labelled namespace, and each case to a label of its own, so other tests are not touched.
"""

from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from kubette.api.errors import ApiError
from kubette.api.requests import MERGE_PATCH, Request
from kubette.api.resources import NAMESPACES
from tests.support.both_servers import DRY_RUN, applying, stable
from tests.support.definitions import definition
from tests.support.polling import eventually_equal
from tests.support.webhooks import encoded, patching, registration, webhook_server
from tools.fuzz.session import resource_of

ALLOW = {"allowed": True}


def only(namespace, case):
    return {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "objectSelector": {"matchLabels": {"case": case}},
    }


def config_map(namespace, case, **data):
    return {"metadata": {"name": case, "namespace": namespace, "labels": {"case": case}}, "data": data or {"a": "1"}}


def creating(obj, plural="configmaps", options=DRY_RUN, group="", version="v1"):
    return Request("create", group, version, plural, obj["metadata"]["namespace"], body=obj, options=options)


async def outcome(client, request):
    request.warnings = []
    try:
        return stable((await client.send(request)).body), request.warnings
    except ApiError as error:
        # What follows the first colon of a failed call is the HTTP library's own prose.
        message = error.message.split('": ')[0] if error.code == 500 else error.message
        return error.code, error.reason, message, request.warnings


async def refused_alike(both, request):
    """Any refusal is too little: upstream also refuses while it knows a policy but not yet its parameter."""
    refusal = await outcome(both.kubette, request)
    assert "denied" in str(refusal)

    async def answers():
        return refusal, await outcome(both.upstream, request)

    await eventually_equal(answers)


@asynccontextmanager
async def registered(both, namespace, objects, probes):
    """The probes are cases that upstream refuses once it has noticed the objects."""
    async with AsyncExitStack() as stack:
        for client in (both.kubette, both.upstream):
            await client.create(NAMESPACES, {"metadata": {"name": namespace}})
            for obj in objects:
                resource = resource_of(obj)
                await client.create(resource, obj)
                stack.push_async_callback(
                    client.delete, resource, obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
                )
        for case in probes:
            await refused_alike(both, creating(config_map(namespace, case)))
        yield


def add(key, value="x"):
    return patching({"op": "add", "path": f"/data/{key}", "value": value})


def condition(*expressions):
    return {"matchConditions": [{"name": f"c{i}", "expression": each} for i, each in enumerate(expressions)]}


def count_keys(request):
    return add("count", str(len(request["object"]["data"])))


ANSWERS = {
    "no-parent": (patching({"op": "add", "path": "/metadata/annotations/a", "value": "b"}), {}),
    "no-key": (patching({"op": "remove", "path": "/data/absent"}), {}),
    "renames-manager": (patching({"op": "add", "path": "/metadata/managedFields/0/manager", "value": "b"}), {}),
    "damages-manager": (patching({"op": "remove", "path": "/metadata/managedFields/0/fieldsType"}), {}),
    "allow": ({"allowed": True, "warnings": ["mind the gap"]}, {}),
    "deny": ({"allowed": False}, {}),
    "explain": ({"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": "no"}}, {}),
    "reason": ({"allowed": False, "status": {"code": 200, "reason": "just no"}}, {}),
    "patch": (add("b"), {}),
    "beta": ({"allowed": True, "uid": "other", "patch": add("b")["patch"]}, {"admissionReviewVersions": ["v1beta1"]}),
    "wrong-uid": ({"allowed": True, "uid": "other"}, {}),
    "untyped": ({"allowed": True, "patch": add("b")["patch"]}, {}),
    "garbled": ({**add("b"), "patch": encoded("{")}, {"failurePolicy": "Ignore"}),
    "crash": (lambda _: web.Response(status=500), {}),
    "ignored": (lambda _: web.Response(text="hello"), {"failurePolicy": "Ignore"}),
    "other-kind": (patching({"op": "add", "path": "/kind", "value": "Other"}), {}),
    "blank-kind": (patching({"op": "add", "path": "/kind", "value": ""}), {}),
    "adds-root": (patching({"op": "add", "path": "", "value": {}}), {}),
    "moves-nothing": (patching({"op": "move", "from": "/data/absent", "path": "/data/b"}), {}),
    "capitals": (patching({"Op": "add", "Path": "/data/b", "Value": "x"}, None), {}),
    "no-path": (patching({"op": "add", "value": "x"}), {}),
    "no-operations": (patching(5), {"failurePolicy": "Ignore"}),
    "empty-of-other-type": ({**patching(), "patchType": "Merge"}, {}),
    "other-type": ({**add("b"), "patchType": "Merge"}, {}),
    "unknown-field": (patching({"op": "add", "path": "/other", "value": 1}), {}),
    "moved": (patching({"op": "add", "path": "/metadata/namespace", "value": "default"}), {}),
    "unowned": (patching({"op": "remove", "path": "/metadata/managedFields"}), {}),
    "true": ({"allowed": False}, condition("object.data.a == '1' && request.operation == 'CREATE'")),
    "false": ({"allowed": False}, condition("object.x.y == 1", "oldObject != null")),
    "failing": (ALLOW, condition("object.x.y == 1")),
    "failing-open": ({"allowed": False}, {"failurePolicy": "Ignore", **condition("object.x.y == 1")}),
}


async def test_webhooks(both, tmp_path):
    namespace = "webhooks"
    async with webhook_server(tmp_path) as server:

        def hooks(prefix):
            return [
                server.hook(f"{prefix}-{case}", respond, **fields, **only(namespace, f"{prefix}-{case}"))
                for case, (respond, fields) in ANSWERS.items()
            ]

        older = [{"operations": ["*"], "apiGroups": ["autoscaling"], "apiVersions": ["v1"], "resources": ["*"]}]
        lower = patching({"op": "replace", "path": "/spec/targetCPUUtilizationPercentage", "value": 50})
        mutating = [
            *hooks("m"),
            server.hook("count", count_keys, reinvocationPolicy="IfNeeded", **only(namespace, "twice")),
            server.hook("add", add("b"), **only(namespace, "twice")),
            server.hook("older", lower, rules=older, **only(namespace, "scaler")),
            server.hook("exact", {"allowed": False}, rules=older, matchPolicy="Exact", **only(namespace, "scaler")),
        ]
        validating = [*hooks("v"), server.hook("watch", ALLOW, **only(namespace, "life"))]
        target = {"kind": "Deployment", "name": "a", "apiVersion": "apps/v1"}
        scaler = {
            "metadata": config_map(namespace, "scaler")["metadata"],
            "spec": {"maxReplicas": 2, "scaleTargetRef": target},
        }
        requests = {
            **{
                f"{side}-{case}": creating(config_map(namespace, f"{side}-{case}")) for side in "mv" for case in ANSWERS
            },
            "twice": creating(config_map(namespace, "twice")),
            "scaler": creating(scaler, "horizontalpodautoscalers", group="autoscaling", version="v2"),
            "create": creating(config_map(namespace, "life"), options={"fieldManager": "me"}),
            "patch": Request(
                "patch", "", "v1", "configmaps", namespace, "life", "", {"data": {"a": "2"}}, {}, MERGE_PATCH
            ),
            "delete": Request("delete", "", "v1", "configmaps", namespace, "life", body={"gracePeriodSeconds": 1}),
        }
        objects = (
            registration("MutatingWebhookConfiguration", webhooks=mutating),
            registration("ValidatingWebhookConfiguration", webhooks=validating),
        )
        ours, theirs = {}, {}
        async with registered(both, namespace, objects, ["m-deny", "v-deny"]):
            for results, client in ((ours, both.kubette), (theirs, both.upstream)):
                for label, request in requests.items():
                    server.calls.clear()
                    results[label] = await outcome(client, request)
                    results[f"{label} reviews"] = [
                        (name, stable(sent) | {"userInfo": 0}) for name, sent in server.calls
                    ]
    assert ours == theirs
    assert ours["twice"][0]["data"] == {"a": "1", "b": "x", "count": "3"}


async def test_a_webhook_that_spoils_a_custom_resources_header(both, tmp_path):
    group = f"{both.namespace}.example.com"
    await both.define(definition(group=group))
    changes = {
        "labels": ("/metadata/labels/a", 1),
        "finalizers": ("/metadata/finalizers", "a"),
        "name": ("/metadata/name", 5),
        "metadata": ("/metadata", None),
        "kind": ("/kind", "Other"),
        "version": ("/apiVersion", "other/v1"),
    }

    def respond(request):
        path, value = changes[request["name"]]
        return patching({"op": "add", "path": path, "value": value})

    def requested(name):
        widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name, "labels": {"b": "c"}}}
        return applying(widget, **DRY_RUN)

    rules = [{"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["*"], "resources": ["*"]}]
    async with webhook_server(tmp_path) as server, AsyncExitStack() as stack:
        hooks = registration("MutatingWebhookConfiguration", webhooks=[server.hook("a", respond, rules=rules)])
        for client in both.clients:
            await client.create(resource_of(hooks), hooks)
            stack.push_async_callback(client.delete, resource_of(hooks), "", hooks["metadata"]["name"])

        async def codes():
            return [answer.code for answer in await both.answers(requested("kind"))], [422, 422]

        await eventually_equal(codes)
        assert not await both.differences({name: requested(name) for name in changes}, messages=True)


def checking(*expressions, **fields):
    return {"validations": [{"expression": each, **fields} for each in expressions]}


SECRETS = {"paramKind": {"apiVersion": "v1", "kind": "Secret"}}
BY_NAME = {"name": "limits", "parameterNotFoundAction": "Deny"}
POLICIES = {
    "plain": (checking("true", "object.data.a == '2'", "false"), {}),
    "message": (checking("false", message="no", reason="Forbidden"), {}),
    "computed": (checking("false", message="no", messageExpression="'a is ' + object.data.a"), {}),
    "fallback": (checking("false", message="no", messageExpression="string(object.x)"), {}),
    "warn": (checking("false", "1 == 2"), {"validationActions": ["Warn", "Audit"]}),
    "audit": (checking("false"), {"validationActions": ["Audit"]}),
    "error": (checking("object.x == 1"), {}),
    "error-warns": (checking("object.x == 1"), {"validationActions": ["Warn"]}),
    "error-ignored": (checking("object.x == 1") | {"failurePolicy": "Ignore"}, {}),
    "annotation": (
        {"auditAnnotations": [{"key": "a", "valueExpression": "string(object.x)"}]},
        {"validationActions": ["Audit"]},
    ),
    "unmet": (checking("false") | condition("request.dryRun == false"), {}),
    "condition-error": (checking("true") | condition("object.x == 1"), {}),
    "facts": (
        checking(
            "oldObject == null && request.kind.kind == 'ConfigMap' && request.name == 'facts'",
            "namespaceObject.metadata.name == request.namespace && request.options.dryRun == ['All']",
            "authorizer.requestResource.check('delete').allowed() && authorizer.path('/x').check('get').allowed()",
            "!authorizer.serviceAccount('a', 'b').group('').resource('pods').namespace('a').check('get').allowed()",
        ),
        {},
    ),
    "variables": (
        checking("variables.b == 2", "variables.broken == 1")
        | {
            "variables": [
                {"name": "a", "expression": "int(object.data.a)"},
                {"name": "b", "expression": "variables.a + 1"},
                {"name": "broken", "expression": "object.x"},
            ]
        },
        {},
    ),
    "costly": (checking("[0,1,2,3,4,5,6,7].all(a, authorizer.path('/').check('get').allowed())"), {}),
    "excluded": (checking("false"), {"excluded": ["excluded"]}),
    "no-reference": (checking("params != null") | SECRETS, {}),
    "absent": (checking("true") | SECRETS, {"paramRef": BY_NAME | {"name": "absent"}}),
    "absent-allowed": (
        checking("false") | SECRETS,
        {"paramRef": {"name": "absent", "parameterNotFoundAction": "Allow"}},
    ),
    "selected": (
        checking("params.type != 'Opaque'") | SECRETS,
        {"paramRef": {"selector": {}, "parameterNotFoundAction": "Deny"}},
    ),
    "named": (checking("params.metadata.name != 'limits'") | SECRETS, {"paramRef": BY_NAME}),
}


async def test_policies(both):
    namespace = "policies"
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    objects = [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "limits", "namespace": namespace}}]
    for case, (policy, binding) in POLICIES.items():
        binding = {
            "policyName": case,
            "validationActions": ["Deny"],
            "matchResources": only(namespace, case),
            **binding,
        }
        if names := binding.pop("excluded", None):
            binding["matchResources"]["excludeResourceRules"] = [rule | {"resourceNames": names}]
        objects += [
            registration(
                "ValidatingAdmissionPolicy", case, spec={"matchConstraints": {"resourceRules": [rule]}, **policy}
            ),
            registration("ValidatingAdmissionPolicyBinding", case, spec=binding),
        ]
    async with registered(both, namespace, objects, ["named"]):
        ours, theirs = [
            {case: await outcome(client, creating(config_map(namespace, case))) for case in POLICIES}
            for client in (both.kubette, both.upstream)
        ]
    assert ours == theirs
    assert ours["facts"][0]["kind"] == "ConfigMap"
