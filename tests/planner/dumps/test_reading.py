"""Dumps in any format and encoding, and broken ones."""

import gzip
import json

import pytest
import yaml

import kubette
from tests.support.dumps import (
    TWO,
    as_list,
    budget,
    names,
    node,
    outcomes,
    pod,
    running,
    workload,
)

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


NODE_YAML = "apiVersion: v1\nkind: Node\nmetadata: {name: n1}\n"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(tmp_path, form):
    (path := tmp_path / "dump").write_bytes(FORMS[form])
    report = kubette.what_if(path, drain="n1")
    assert (names(report, "blocked"), names(report, "evicted")) == (["web-0", "web-1"], ["bare"])


def test_an_object_may_straddle_the_readers_chunks(plan):
    padded = [pod(f"p{index}", "n1", {"annotations": {"note": "é" * 90_000}}, cpu="0") for index in range(5)]
    assert outcomes(plan(TWO, padded, drain="n1")) == {"evicted": 5}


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
