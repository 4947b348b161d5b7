"""Dumps in folders and archives."""

import io
import json
import tarfile
import zipfile

import pytest
import yaml

import kubette
from tests.support.dumps import (
    TWO,
    as_list,
    budget,
    names,
    outcomes,
    pod,
    running,
    warns,
)

SMALL = [*TWO, *running("web", ["n1", "n1"]), budget("web", minAvailable=2), pod("bare", "n1")]


def test_a_folder_and_repeated_files_join(tmp_path, saved):
    (tmp_path / "info/default/web").mkdir(parents=True)
    (tmp_path / "info/default/web/logs.txt").write_text("no object")
    (tmp_path / "info/nodes.json").write_text(as_list(TWO))
    report = kubette.what_if([tmp_path / "info", saved(SMALL[2:]), saved(SMALL[2:])], drain="n1")
    assert outcomes(report) == {"blocked": 2, "evicted": 1}


def bare(thing):
    return {key: value for key, value in thing.items() if key not in ("apiVersion", "kind")}


def typed(kind, *items):
    return {"apiVersion": "v1", "kind": f"{kind}List", "items": list(items) or None}


OWNER, *PODS = running("web", ["n1", "n1"])
BUDGET = budget("web", minAvailable=2)
CLUTTER = {
    "logs/a.log": "\0",
    "version.json": {"info": {}},
    "notes.yaml": "a: [",
    "analysis.json": [{"involvedObject": {"apiVersion": "v1", "kind": "Pod"}}],
}
BUNDLES = {
    "support bundle": {
        "cluster-resources/nodes.json": typed("Node", *TWO),
        "cluster-resources/pods/default.json": list(map(bare, PODS)),
        "cluster-resources/pod-disruption-budgets/default.json": {"metadata": {}, "items": [bare(BUDGET)]},
    },
    "must-gather": {
        **{f"image/cluster-scoped-resources/core/nodes/n{index}.yaml": each for index, each in enumerate(TWO)},
        "image/namespaces/default/core/pods.yaml": typed("Pod", *PODS),
        "image/namespaces/default/core/services.yaml": typed("Service"),
        "image/namespaces/default/pods/web-0/web-0.yaml": PODS[0],
        "image/namespaces/default/policy/poddisruptionbudgets.yaml": BUDGET,
    },
    "insights": {
        **{f"config/node/n{index}.json": bare(each) for index, each in enumerate(TWO)},
        **{f"config/pod/default/web-{index}.json": bare(each) for index, each in enumerate(PODS)},
        "config/pdbs/default/web.json": bare(BUDGET),
    },
}


def packed(path, contents):
    def encoded(name, value):
        return (
            value if isinstance(value, str) else (yaml.safe_dump if name.endswith("yaml") else json.dumps)(value)
        ).encode()

    members = {f"bundle/{name}": encoded(name, value) for name, value in contents.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    elif path.suffix:
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
            for name, data in members.items():
                (info := tarfile.TarInfo(f"./{name}")).size = len(data)
                archive.addfile(info, io.BytesIO(data))
    else:
        for name, data in members.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


@pytest.mark.parametrize("name", ["folder", "b.tar", "b.tar.gz", "b.zip"])
@pytest.mark.parametrize("layout", BUNDLES)
def test_a_bundle_loads_and_its_other_files_are_counted(tmp_path, layout, name):
    report = kubette.what_if(packed(tmp_path / name, BUNDLES[layout] | CLUTTER), drain="n1")
    assert names(report, "blocked") == ["web-0", "web-1"] and warns(report, "Skipped 4 files")


def test_a_bundle_tells_what_it_listed_and_what_it_could_not(tmp_path):
    nodes = {"cluster-resources/nodes.json": TWO}
    listed = nodes | {"cluster-resources/pod-disruption-budgets/default.json": []}
    refused = listed | {"cluster-resources/pods-errors.json": {"shop": "forbidden"}}
    platform = listed | {"pods.json": pod("dns", "n2", {"namespace": "openshift-dns"})}
    reports = [
        kubette.what_if(packed(tmp_path / "b.zip", each), drain="n1") for each in (nodes, listed, refused, platform)
    ]
    assert [each["verdict"] for each in reports] == ["unknown", "safe", "unknown", "unknown"]


def test_damage_is_never_skipped(tmp_path):
    with pytest.raises(kubette.InputError, match=r"b.zip/bundle/pods.json:\d+: the file ends"):
        kubette.what_if(packed(tmp_path / "b.zip", {"nodes.json": TWO, "pods.json": as_list(PODS)[:-60]}))
    for name in ("b.tar.gz", "b.zip"):
        path = packed(tmp_path / name, BUNDLES["insights"])
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(kubette.InputError, match="cannot read"):
            kubette.what_if(path)


def test_a_tar_that_ends_between_two_files_is_refused(tmp_path):
    path = packed(tmp_path / "b.tar", BUNDLES["insights"])
    path.write_bytes(path.read_bytes()[: 4 * tarfile.BLOCKSIZE + 100])
    with pytest.raises(kubette.InputError, match="cannot read"):
        kubette.what_if(path)


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(tmp_path):
    (info := tarfile.TarInfo("pods.json")).size = 17 << 30
    (path := tmp_path / "b.tar").write_bytes(info.tobuf(tarfile.GNU_FORMAT))
    with pytest.raises(kubette.InputError, match="limited to 16 GiB"):
        kubette.what_if(path)
