import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web

from kubette.api.errors import InputError
from kubette.api.resources import CONFIG_MAPS
from kubette.cluster.wiring.observing import Observing, observing
from kubette.registry.audit.policy import Policy, Rule, read_policy
from tests.support.objects import config_map
from tests.support.webhooks import patching, registration, webhook_server
from tests.telemetry.scraping import scrape

MAPS = "/api/v1/namespaces/default/configmaps"
HEADER = "apiVersion: audit.k8s.io/v1\nkind: Policy\n"


@asynccontextmanager
async def audited(plane, folder, level=None):
    """The list of events, filled on leaving."""
    events, policy = [], level and Policy("audit.k8s.io/v1", "Policy", (Rule(level),), ("RequestReceived",))
    async with observing(plane.registry, Observing(audit_log=folder / "audit", audit_policy=policy)):
        yield events
    events += map(json.loads, (folder / "audit").read_bytes().splitlines())


async def test_a_request_in_the_process_is_recorded_like_one_over_http(wire, tmp_path):
    async with audited(wire.plane, tmp_path) as events:
        await wire.plane.create(config_map(), dryRun="All")
        await wire("POST", f"{MAPS}?dryRun=All", json=config_map(), headers={"User-Agent": "test"})
        (await wire.plane.client.watch(CONFIG_MAPS)).close()
    local, over_http, watch = events
    assert local == {
        key: local[key] if key == "auditID" else over_http[key] for key in over_http.keys() - {"sourceIPs"}
    }
    assert (watch["stage"], watch["requestURI"]) == ("ResponseStarted", "/api/v1/configmaps?watch=true")


@pytest.mark.parametrize("level", ["Metadata", "Request"])
async def test_a_webhooks_annotations_are_kept_and_its_patch_only_with_bodies(plane, tmp_path, level):
    operation = {"op": "add", "path": "/data", "value": {"a": "b"}}
    async with webhook_server(tmp_path) as hooks:
        hook = hooks.hook("a", patching(operation) | {"auditAnnotations": {"seen": "yes"}})
        await plane.create(registration("MutatingWebhookConfiguration", webhooks=[hook]))
        async with audited(plane, tmp_path, level) as events:
            await plane.create(config_map())
    notes = events[0]["annotations"]
    assert notes["a.example.com/seen"] == "yes"
    assert json.loads(notes["mutation.webhook.admission.k8s.io/round_0_index_0"])["mutated"] is True
    patch = json.loads(notes.get("patch.webhook.admission.k8s.io/round_0_index_0", "{}")).get("patch")
    assert patch == ([operation] if level == "Request" else None)


async def test_webhooks_that_repeat_a_secret_get_it_into_no_log(plane, tmp_path, output):
    def annotating(request):
        return {"allowed": True, "auditAnnotations": {"data": str(request["object"])}}

    async with webhook_server(tmp_path) as hooks:
        failing = hooks.hook("b", lambda request: web.json_response(request["object"], status=500), ["secrets"])
        both = [hooks.hook("a", annotating, ["secrets"]), failing | {"failurePolicy": "Ignore"}]
        await plane.create(registration("ValidatingWebhookConfiguration", webhooks=both))
        async with audited(plane, tmp_path, "RequestResponse") as events:
            await plane.create(config_map(key="aHVudGVyMg==") | {"kind": "Secret"})
    assert events[0]["annotations"]["a.example.com/data"] == "<masked>" and "failing open" in output.getvalue()
    assert "aHVudGVyMg" not in output.getvalue() + json.dumps(events)


async def test_refused_impersonation_is_the_actors_doing(wire, tmp_path):
    account = "/api/v1/namespaces/default/serviceaccounts/default"
    token = (await wire("POST", f"{account}/token", json={"spec": {}})).json["status"]["token"]
    async with audited(wire.plane, tmp_path) as events:
        await wire.get(MAPS, token=token, headers={"Impersonate-User": "admin"})
    (event,) = events
    assert (event["user"]["username"], event["responseStatus"]["code"]) == (
        "system:serviceaccount:default:default",
        403,
    )
    assert "impersonatedUser" not in event


async def test_bad_input_is_recorded_as_one_line_each(wire, tmp_path):
    async with audited(wire.plane, tmp_path, "RequestResponse") as events:
        for body in [], "text", {"metadata": []}, {"metadata": {"name": 1}, "items": [None]}, config_map("a\nb"):
            await wire("POST", MAPS, json=body)
        await wire.get("/api/v1/%FF%0A", token="", headers={"X-Forwarded-For": "nonsense,,"})
    assert [event["responseStatus"]["code"] for event in events] == [400, 400, 400, 400, 422, 401]
    assert events[-1]["sourceIPs"] == ["127.0.0.1"]


async def test_a_full_disk_costs_events_and_no_request(plane, output):
    async with observing(plane.registry, Observing(audit_log=Path("/dev/full"))):
        for name in "ab":
            await plane.create(config_map(name))
    assert scrape(plane.scope)("apiserver_audit_error_total") == 2
    assert output.getvalue().count("Audit events are being lost") == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "has 0 documents"),
        ("kind: Pod", "not a valid audit Policy"),
        (f"{HEADER}rules: []", "it has no rules"),
        (f"{HEADER}rules: [{{level: All}}]", r"'All'.*rules\[0\].level"),
        (f"{HEADER}rules: [{{level: None, user: [a]}}]", "unknown field `user`"),
        (f"{HEADER}rules: [{{level: None, omitStages: [Never]}}]", "'Never'"),
        (f"{HEADER}rules: [{{level: None, nonResourceURLs: [/a*b]}}]", "only at its end"),
        (f"{HEADER}rules: [{{level: None, nonResourceURLs: [/a], namespaces: [a]}}]", "not both"),
        (f"{HEADER}rules: [{{level: None, resources: [{{resourceNames: [a]}}]}}]", "need resources"),
        (f"{HEADER}rules: [{{level: None, resources: [{{group: apps/v1}}]}}]", "without a version"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(tmp_path, text, complaint):
    (path := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(InputError, match=f"policy.yaml.*{complaint}"):
        read_policy(path)


def test_a_policy_reads_as_windows_saves_it(tmp_path):
    (path := tmp_path / "policy.yaml").write_text(
        f"---\n{HEADER}rules:\n- level: None\n---\n", "utf-16", newline="\r\n"
    )
    assert read_policy(path).rules == (Rule("None"),)
