import base64
import codecs
import json
import os

import pytest

from kubette.api.errors import InputError
from kubette.node.images.credentials import Credential, from_docker_config, from_secrets
from kubette.node.images.mirrors import parse_mirror
from tests.node.images.registries import secret_for

AUTH = {"auth": base64.b64encode(b"user:pass:word").decode()}


@pytest.mark.parametrize(
    ("key", "registry", "matches"),
    [
        ("https://a.io", "a.io", True),
        ("https://a.io/v2/", "a.io", True),
        ("a.io/team", "a.io", True),
        ("a.io/other", "a.io", False),
        ("*.a.io", "eu.a.io", True),
        ("*.io", "eu.a.io", False),
        ("a.io", "a.io:5000", False),
        ("a.io", "a.io.example", False),
        ("https://index.docker.io/v1/", "docker.io", True),
        ("https://index.docker.io/v1/", "a.io", False),
    ],
)
def test_a_secret_matches_as_for_a_kubelet(key, registry, matches):
    assert bool(from_secrets([secret_for(key)], registry, "team/app")) == matches


def test_the_most_specific_secret_comes_first_and_unreadable_ones_are_passed_over():
    old = {
        "type": "kubernetes.io/dockercfg",
        "data": {".dockercfg": base64.b64encode(json.dumps({"a.io": AUTH}).encode())},
    }
    broken = {"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": "e30x"}}
    found = from_secrets([broken, {"type": "Opaque"}, old, secret_for("a.io/team")], "a.io", "team/app")
    assert found == [Credential("user", "secret"), Credential("user", "pass:word")]


def test_dockers_configuration_and_its_helpers_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert from_docker_config("a.io") is None
    scripts = {
        "echo": """printf '{"Username": "%s", "Secret": "s"}' "$(cat)" """,
        "token": """echo '{"Username": "<token>", "Secret": "t"}'""",
        "empty": "echo credentials not found in native keychain; exit 1",
    }
    for name, script in scripts.items():
        (program := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    helpers = {"https://index.docker.io/v1/": "echo", "b.io": "token"}
    config = {"auths": {"https://a.io": AUTH, "c.io": {}}, "credsStore": "empty", "credHelpers": helpers}
    (tmp_path / "config.json").write_bytes(codecs.BOM_UTF8 + json.dumps(config).encode())
    assert list(map(from_docker_config, ["a.io", "b.io", "c.io", "docker.io"])) == [
        Credential("user", "pass:word"),
        Credential(identity_token="t"),
        None,
        Credential("https://index.docker.io/v1/", "s"),
    ]


def test_a_mirror_may_name_its_registry_and_its_path():
    assert parse_mirror("https://m.io/") == ("docker.io", "https://m.io/v2")
    assert parse_mirror("quay.io=https://m.io/v2/quay") == ("quay.io", "https://m.io/v2/quay")


@pytest.mark.parametrize("text", ["m.io", "http://m.io", "https://m.io:x", "https://u:hidden@m.io", "https://["])
def test_a_bad_mirror_is_refused(text):
    with pytest.raises(InputError, match="registry mirror") as caught:
        parse_mirror(text)
    assert "hidden" not in str(caught.value)
