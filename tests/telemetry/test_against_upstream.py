"""The same requests to kube-apiserver and to `kubette up` leave the same audit events and metrics."""

import json
import ssl
import time
import urllib.request
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.command import kubette_up
from tests.support.objects import pod
from tests.telemetry.scenario import POLICY, Caller, play, prepare
from tests.telemetry.scraping import Scrape
from tools import upstream

VARYING = ("uid", "resourceVersion", "creationTimestamp", "requestReceivedTimestamp", "stageTimestamp")


def flags_for(folder):
    (folder / "policy.yaml").write_text(POLICY)
    return [f"--audit-policy-file={folder}/policy.yaml", f"--audit-log-path={folder}/audit.log"]


def played(folder, kubeconfig):
    prepare(call := Caller(kubeconfig))
    before = Scrape(call("", "GET", "/metrics")[1].decode())
    audit_ids = play(call)
    call("last", "GET", "/version")
    metrics = Scrape(call("", "GET", "/metrics")[1].decode())
    events = [json.loads(line) for line in (folder / "audit.log").read_text().splitlines()]
    by_request = {each: [event for event in events if event["auditID"] == each] for each in audit_ids}
    return SimpleNamespace(events=by_request, before=before, metrics=metrics, call=call)


def schedule_one_of_two(call, scrape):
    call("", "POST", "/api/v1/nodes", {"metadata": {"name": "n"}, "status": {"capacity": {"pods": "2"}}})
    call("", "PATCH", "/api/v1/nodes/n", {"spec": {"taints": None}})
    call("", "POST", "/api/v1/namespaces/default/pods", pod("big", cpu="1"))
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(OSError):
            metrics = scrape()
            if metrics("scheduler_pod_scheduling_attempts_count") and metrics("scheduler_unschedulable_pods"):
                return metrics
        time.sleep(0.05)
    raise TimeoutError("the pods were not tried")


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("upstream"), upstream.free_port()
    serving = [f"--secure-port={port}", "--bind-address=127.0.0.1", "--authorization-always-allow-paths=/metrics"]

    def scrape():
        with urllib.request.urlopen(
            f"https://127.0.0.1:{port}/metrics", context=ssl._create_unverified_context()
        ) as got:
            return Scrape(got.read().decode())

    with upstream.upstream(folder, flags=[upstream.NO_WATCH_CACHE, *flags_for(folder)]) as server:
        outcome = played(folder, server.kubeconfig)
        with upstream.scheduler(folder, server.kubeconfig, flags=serving):
            outcome.scheduling = schedule_one_of_two(outcome.call, scrape)
    return outcome


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubette")
    with kubette_up("--nodes=0", "--disable=node,controllers", *flags_for(folder)) as process:
        outcome = played(folder, process.kubeconfig)
        call = outcome.call
        outcome.scheduling = schedule_one_of_two(call, lambda: Scrape(call("", "GET", "/metrics")[1].decode()))
    return outcome


def comparable(value, inside=""):
    if isinstance(value, list):
        return [comparable(item, inside) for item in value]
    if not isinstance(value, dict):
        return value
    # The known differences: the admin has no UID, a list's items keep their kind, and a body is shown as it was sent.
    left_out = {"user": ("uid",), "items": ("kind", "apiVersion"), "requestObject": ("apiVersion",)}.get(inside, ())
    kept = {
        key: item for key, item in value.items() if key not in left_out and (item != {} or inside != "requestObject")
    }
    return {key: "..." if key in VARYING else comparable(item, key) for key, item in kept.items()}


def test_audit_events_and_metrics_are_upstreams(ours, theirs):
    """One test, so that a parallel run starts the servers once."""
    for audit_id, events in theirs.events.items():
        assert comparable(ours.events[audit_id]) == comparable(events), audit_id
    assert sum(map(len, theirs.events.values())) > 30

    shapes = theirs.metrics.shapes() | theirs.scheduling.shapes()
    own = {name: shape for name, shape in ours.scheduling.shapes().items() if not name.startswith("process_")}
    # Upstream shows its count of errors only after the first.
    assert own.keys() - shapes.keys() == {"apiserver_audit_error"}
    assert {name: shapes[name] for name in own.keys() & shapes.keys()}.items() <= own.items()

    def series(side):
        """Those that the scenario raised. Upstream's own first ConfigMap may come before its namespace, as a 404."""
        samples = side.metrics.matching("apiserver_request_total", resource="configmaps")
        found = [each.labels for each in samples if each.value > (side.before(each.name, **each.labels) or 0)]
        return sorted(sorted(each.items()) for each in found if each["verb"] not in ("LIST", "WATCH"))

    assert series(ours) == series(theirs) != []
