"""Dumps as they really come: partial, from other versions, in any format and encoding, or broken."""

import gzip
import json

import pytest
import yaml

import kubette
from tests.planner.sketches import (
    EXAMPLE,
    as_list,
    budget,
    entries,
    names,
    node,
    obj,
    outcomes,
    owned_by,
    pod,
    running,
    warns,
    workload,
)

TWO = [node("n1"), node("n2")]
OBJECTS = json.loads(EXAMPLE.read_text())["items"]
SMALL = [*TWO, *running("web", ["n1", "n1"]), budget("web", minAvailable=2), pod("bare", "n1")]
LOGS = "==== START logs for container a of pod x/y ====\n{not: [json\n==== END logs for container a of pod x/y ====\n"


def typed_lists(write):
    """As `kubectl cluster-info dump` prints them."""
    lists = [
        {
            "kind": f"{each['kind']}List",
            "apiVersion": each["apiVersion"],
            "items": [{k: v for k, v in each.items() if k not in ("kind", "apiVersion")}],
        }
        for each in SMALL
    ]
    return "".join(write(each) + LOGS for each in lists)


FORMS = {
    "yaml list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": SMALL}).encode(),
    "yaml documents": f"---\n# empty\n---\n{yaml.safe_dump_all(SMALL)}---\n".encode(),
    "json lines": "\n".join(map(json.dumps, SMALL)).encode(),
    "json array": json.dumps(SMALL).encode(),
    "cluster-info json": typed_lists(lambda each: json.dumps(each, indent=4) + "\n").encode(),
    "cluster-info yaml": typed_lists(lambda each: "---\n" + yaml.safe_dump(each)).encode(),
    "binary logs": typed_lists(lambda each: json.dumps(each) + "\n").encode().replace(b"[json", b"\xff\0"),
    "binary logs in yaml": typed_lists(lambda each: "---\n" + yaml.safe_dump(each))
    .encode()
    .replace(b"[json", b"\xff\0"),
    "gzip": gzip.compress(as_list(SMALL).encode()),
    "powershell json": as_list(SMALL).replace("\n", "\r\n").encode("utf-16"),
    "powershell yaml": yaml.safe_dump_all(SMALL).replace("\n", "\r\n").encode("utf-16"),
    "notepad": yaml.safe_dump_all(SMALL).replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(tmp_path, form):
    (path := tmp_path / "dump").write_bytes(FORMS[form])
    report = kubette.what_if(path, drain="n1")
    assert (names(report, "blocked"), names(report, "evicted")) == (["web-0", "web-1"], ["bare"])


def test_a_folder_and_repeated_files_join(tmp_path, saved):
    (tmp_path / "info/default/web").mkdir(parents=True)
    (tmp_path / "info/default/web/logs.txt").write_text("no object")
    (tmp_path / "info/nodes.json").write_text(as_list(TWO))
    report = kubette.what_if([tmp_path / "info", saved(SMALL[2:]), saved(SMALL[2:])], drain="n1")
    assert outcomes(report) == {"blocked": 2, "evicted": 1}


def test_an_object_may_straddle_the_readers_chunks(plan):
    padded = [pod(f"p{index}", "n1", {"annotations": {"note": "é" * 90_000}}, cpu="0") for index in range(5)]
    assert outcomes(plan(TWO, padded, drain="n1")) == {"evicted": 5}


@pytest.mark.parametrize("absent", sorted({each["kind"] for each in OBJECTS} - {"Node", "Pod"}))
def test_nothing_moves_whichever_kind_is_absent(plan, absent):
    assert plan([each for each in OBJECTS if each["kind"] != absent])["pods"] == []


def test_nodes_pods_and_budgets_alone_predict_what_the_whole_dump_does(plan):
    def gist(report):
        return [(each["outcome"], each["name"].split("-")[0]) for each in report["pods"]]

    partial = plan([each for each in OBJECTS if each["kind"] in ("Node", "Pod", "PodDisruptionBudget")], drain="node-2")
    assert gist(partial) == gist(kubette.what_if(EXAMPLE, drain="node-2"))
    assert warns(partial, "copy", "ReplicaSet shop/web")


def test_what_a_cluster_was_in_the_middle_of_stays_as_it_is(plan):
    leaving = pod(
        "leaving", "n1", {"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}, cpu="3"
    )
    surplus = [workload("web", 1), *running("web", ["n2", "n2"])[1:]]
    tainted = node("n3", taints=[{"key": "gone", "effect": "NoExecute"}])
    mirror = pod("etcd-n2", "n2", {"annotations": {"kubernetes.io/config.mirror": "x"}})
    urgent = pod("urgent", cpu="4", priority=1000)
    report = plan(TWO, tainted, leaving, surplus, pod("doomed", "n3"), pod("far", "n9"), mirror, urgent)
    assert [(each["name"], each["outcome"]) for each in report["pods"]] == [("urgent", "pending")]
    assert [each["after"]["cpu"] for each in report["nodes"]] == [3000, 3000, 1000]
    assert warns(report, "Kept from preempting", "urgent") and warns(report, "Kept as dumped", "doomed")
    assert names(plan(TWO, leaving, mirror, drain=["n1", "n2"]), "evicted") == ["leaving"]


def test_a_rollout_that_was_under_way_goes_no_further(plan):
    def replica_set(digest, count, cpu):
        made = workload("web", count, "ReplicaSet", cpu=cpu)
        labels = {"app": "web", "pod-template-hash": digest}
        made["spec"]["selector"]["matchLabels"] = made["spec"]["template"]["metadata"]["labels"] = labels
        owner = owned_by("ReplicaSet", f"web-{digest}") | {"labels": labels}
        pods = [pod(f"web-{digest}-{index}", "n1", owner, cpu=cpu) for index in range(count)]
        return [made | {"metadata": {"name": f"web-{digest}", "uid": f"uid-web-{digest}", "labels": labels}}, *pods]

    cluster = node("n1"), workload("web", 4, cpu="600m"), replica_set("old", 4, "500m"), replica_set("new", 1, "600m")
    report = plan(*cluster)
    assert report["pods"] == [] and report["nodes"][0]["after"]["pods"] == 5 and warns(report, "shrink", "web-old")
    assert outcomes(plan(*cluster, scale="deployment/web=3"))["deleted"] == 4


def test_an_owner_is_found_by_its_name_when_uids_were_made_up(plan):
    for kind in ("Deployment", "ReplicaSet", "StatefulSet"):
        unlabelled = pod("web-0", "n1", {"ownerReferences": [{"kind": kind, "name": "web", "uid": "1"}]})
        report = plan(TWO, workload("web", 1, kind), unlabelled, drain="n1")
        assert outcomes(report) == {"evicted": 1, "placed": 1} and not warns(report, "Short of pods")


def test_what_this_version_would_refuse_or_does_not_know_is_taken(plan):
    newer = running(
        "web", ["n1"], workloadRef={"name": "x"}, tolerations=[{"key": "sla", "operator": "Gt", "value": "9"}]
    )
    older = budget("web", maxUnavailable=1) | {"apiVersion": "policy/v1beta1"}
    hooks = obj("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mesh")
    report = plan(TWO, newer, older, hooks, {"apiVersion": "x.io/v1", "kind": "Thing"}, drain="n1")
    assert outcomes(report) == {"evicted": 1, "placed": 1}
    assert warns(report, "1 of kind Thing") and warns(report, "Webhooks are not called", "mesh")


def test_a_custom_controller_is_assumed_to_replace_its_pods(plan):
    pods = [pod(f"kafka-{index}", "n1", owned_by("PodSet", "kafka", "x.io/v1")) for index in range(2)]
    report = plan(TWO, pods, budget("kafka", maxUnavailable=1), drain="n1")
    assert names(report, "evicted") == names(report, "placed") == ["kafka-0", "kafka-1"]


def test_another_schedulers_pods_hold_room_and_are_left_to_it(plan):
    cluster = TWO, running("spark", ["n1"], schedulerName="volcano")
    assert plan(*cluster)["pods"] == []
    assert "'volcano'" in entries(plan(*cluster, drain="n1"), "pending")[0]["message"]


def test_a_pod_that_is_not_ready_stays_so_for_its_budget(plan):
    web = running("web", ["n1", "n2"])
    web[2]["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    assert names(plan(TWO, web, budget("web", minAvailable=1), drain="n1"), "blocked") == ["web-0"]


def test_finished_pods_hold_no_room(plan, saved):
    done = pod("done", "n1", cpu="4") | {"status": {"phase": "Succeeded"}}
    assert plan(TWO, done, fit=saved(pod("copy")))["fit"] == 8


NODE_YAML = "apiVersion: v1\nkind: Node\nmetadata: {name: n1}\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "dump: the dump holds no Kubernetes object"),
        ("NAME READY\nweb 1/1\n", "dump:1: expected a Kubernetes object"),
        (f"{NODE_YAML}---\nkind: [\n", "dump:6: "),
        (
            f"{NODE_YAML}---\napiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\n",
            "dump:5: the Pod a has no spec.containers",
        ),
        (as_list([node("n1", cpu="lots")]), "dump:4: Node n1: .*quantities must match"),
        (as_list([pod("a", metadata={"labels": 3})]), "dump:4: Pod a: .*labels"),
        (as_list(TWO)[:-40], r"dump:\d+: the file ends in the middle"),
        pytest.param('{"items": [' + "[" * 50_000, "dump:1: .*max depth", id="opened-for-ever"),
        pytest.param('{"items": [' + "[" * 5000 + "]" * 5001 + "}", "dump:1: .*max depth", id="very-deep"),
        pytest.param('{"kind": "List", "items": [' * 150 + "]}" * 150, "dump:1: .*max depth", id="lists-in-lists"),
        (as_list([budget("web", minAvailable="half")]), "dump:4: .*no number or percentage"),
        (as_list([workload("web")]).replace('"app": "web"', '"app": "x"', 1), "does not match its template"),
        ("\0\0\0\0\x01", "not a text file"),
    ],
)
def test_a_broken_dump_names_its_line_and_cause(tmp_path, text, problem):
    (path := tmp_path / "dump").write_text(text)
    with pytest.raises(kubette.InputError, match=problem):
        kubette.what_if(path)


@pytest.mark.parametrize(
    ("question", "problem"),
    [
        ({"drain": "node-9"}, r"no node 'node-9' \(did you mean node-"),
        ({"fail": "zone=z"}, "no node in the dump matches 'zone=z'"),
        ({"fail": "a in ("}, "cannot read the node selector"),
        ({"scale": "deployment/web"}, "expected KIND/NAME=N"),
        ({"scale": "deployment/wep=1"}, "no Deployment 'wep'"),
        ({"scale": "daemonset/log-agent=1"}, "the kind must be one of deployment"),
        ({"scale": "deployment/web=999999"}, "the limit is 150,000"),
        ({"delete": "pod/none"}, "no Pod 'none'"),
        ({"apply": "absent.yaml"}, "cannot read absent.yaml"),
        ({"add_nodes": "node-1=many"}, "N must be a number"),
        ({"add_nodes": "huge"}, "neither a file nor a node"),
        ({"add_nodes": ["node-1", "node-2"]}, "only one"),
        ({"one_by_one": True}, "needs --drain"),
        ({"apply": {"kind": "Pod"}}, "expected a name or a path"),
    ],
)
def test_a_bad_question_is_named(question, problem):
    with pytest.raises(kubette.InputError, match=problem):
        kubette.what_if(EXAMPLE, **question)


def test_an_invalid_manifest_is_bad_input(plan, saved):
    with pytest.raises(kubette.InputError, match=r"json:4: .*spec.replicas: Invalid value"):
        plan(TWO, apply=saved(workload("web", -1)))


def test_a_name_in_two_namespaces_needs_one(plan):
    twins = [workload("web", 0) | {"metadata": {"name": "web", "namespace": name}} for name in "ab"]
    with pytest.raises(kubette.InputError, match="in a, b: choose one with --namespace"):
        plan(TWO, twins, scale="deploy/web=1")
    assert plan(TWO, twins, scale="deploy/web=1", namespace="b")["pods"][0]["namespace"] == "b"
