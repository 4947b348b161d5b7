import contextlib
import json
import platform

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.node.images import manifests
from kubette.node.images.errors import ImageError
from kubette.node.images.manifests import Descriptor, ImageConfig, Platform
from tests.node.images.support import Built, app, digest_of

OFFERED = ["windows/amd64", "unknown/unknown", "linux/386", "linux/amd64/v3", "linux/amd64", "linux/arm/v7"]
JUNK = st.sampled_from([None, -1, 1.5, True, "", "sha256:../../x", "x" * 71, [], [None], {}, {"a": 1}, 1 << 70])


def index_of(platforms):
    return [Descriptor(digest_of(text.encode()), 1, platform=Platform(*text.split("/"))) for text in platforms]


@pytest.mark.parametrize(("machine", "best"), [("x86_64", "linux/amd64"), ("aarch64", "linux/arm64/v8")])
@given(order=st.permutations([*OFFERED, "linux/arm64/v8"]))
def test_the_machines_platform_is_chosen_in_any_order(machine, best, order):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platform, "machine", lambda: machine)
        assert str(manifests.choose(index_of(order)).platform) == best


def test_an_index_with_no_match_says_what_it_has(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(ImageError, match=r"no match for platform in manifest: need linux/arm64, found linux/amd64$"):
        manifests.choose(index_of(["linux/amd64"]))


def test_null_fields_of_a_configuration_are_empty():
    built = Built(User="app", Cmd=None, Env=["A=1"], Volumes={"/data": {}}, WorkingDir="/w", StopSignal="SIGQUIT")
    config, _ = manifests.parse_config(built.blobs[built.id], [])
    assert config == ImageConfig("app", ("A=1",), (), (), "/w", "SIGQUIT", ("/data",))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"schemaVersion": 1}', "schema version 1"),
        (b"<html>", "invalid manifest"),
        (b'{"x":' + b"[" * 100_000, "invalid manifest"),
        (b" " * (5 << 20), "limit of 4 MiB"),
    ],
    ids=["old", "html", "deep", "large"],
)
def test_a_bad_manifest_is_refused(data, message):
    with pytest.raises(ImageError, match=message):
        manifests.parse_manifest(data)


def damaged(value, data):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 5:
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = damaged(value[key], data)
    return value


@given(st.data(), st.booleans())
def test_a_damaged_document_is_refused_or_gives_only_sound_digests(data, in_manifest):
    built = app(Env=["A=1"], Cmd=["sh"])
    documents = [json.loads(built.blobs[digest]) for digest in (built.id, built.top["digest"])]
    documents[in_manifest] = damaged(documents[in_manifest], data)
    with contextlib.suppress(ImageError):
        manifest = manifests.parse_manifest(json.dumps(documents[1]).encode())
        config, layers = manifests.parse_config(json.dumps(documents[0]).encode(), manifest.layers or ())
        assert [(layer.digest, layer.diff_id) for layer in layers] == [
            (blob["digest"], digest_of(tar)) for blob, tar in zip(built.layers, built.tars, strict=True)
        ]
        assert all(isinstance(word, str) for word in (*config.env, *config.cmd))
