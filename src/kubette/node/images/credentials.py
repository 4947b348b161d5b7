"""Logins for a registry: from a pod's pull Secrets, and from the user's Docker configuration."""

import base64
import codecs
import contextlib
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from kubette.node.images.errors import ImageError
from kubette.node.images.manifests import decode
from kubette.node.images.references import DOCKER_HUB

HELPER_SECONDS = 30
_HUB_NAMES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Credential:
    username: str = ""
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # an OAuth refresh token

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


class _Login(msgspec.Struct):
    username: str | None = None
    password: str | None = None
    auth: str | None = None
    identitytoken: str | None = None

    def credential(self) -> Credential | None:
        username, password = self.username or "", self.password or ""
        if self.auth:
            username, _, password = base64.b64decode(self.auth + "==").decode().partition(":")
        return Credential(username, password, self.identitytoken or "") if username or self.identitytoken else None


class _DockerConfig(msgspec.Struct, rename="camel"):
    auths: dict[str, _Login] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


class _HelperAnswer(msgspec.Struct, rename="pascal"):
    username: str
    secret: str


def from_secrets(secrets: Sequence[Mapping[str, Any]], registry: str, repository: str) -> list[Credential]:
    """Those that match, the most specific first. A Secret that cannot be read gives none."""
    found: list[tuple[tuple[str, str], Credential]] = []
    for secret in secrets:
        with contextlib.suppress(ValueError, ImageError):
            for key, login in _logins_in(secret):
                if _matches(key, registry, repository) and (credential := login.credential()):
                    found.append((_split(key), credential))
    found.sort(key=lambda pair: pair[0], reverse=True)
    return list(dict.fromkeys(credential for _, credential in found))


def from_docker_config(registry: str) -> Credential | None:
    """What `docker login` stored. It blocks, since it may run a credential helper."""
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        config = decode(path.read_bytes().removeprefix(codecs.BOM_UTF8).strip() or b"{}", _DockerConfig, str(path))
        helpers = {_split(key)[0]: helper for key, helper in (config.cred_helpers or {}).items()}
        helper = helpers.get(registry, config.creds_store)
        if helper and (credential := _from_helper(helper, _HUB_KEY if registry == DOCKER_HUB else registry)):
            return credential
        logins = (login.credential() for key, login in (config.auths or {}).items() if _split(key)[0] == registry)
        return next(filter(None, logins), None)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ImageError(f"cannot read {path}: {error}") from None


def _from_helper(name: str, server: str) -> Credential | None:
    program = f"docker-credential-{name}"
    try:
        result = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=HELPER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ImageError(f"cannot run {program}: {error}") from None
    if result.returncode:
        if b"credentials not found" in result.stdout:
            return None
        raise ImageError(f"{program} failed with status {result.returncode}")  # its output is not fit for an event
    answer = decode(result.stdout, _HelperAnswer, f"answer of {program}")
    if answer.username == "<token>":
        return Credential(identity_token=answer.secret)
    return Credential(answer.username, answer.secret) if answer.secret else None


def _logins_in(secret: Mapping[str, Any]) -> Iterator[tuple[str, _Login]]:
    data = secret.get("data") or {}
    if secret.get("type") == "kubernetes.io/dockerconfigjson":
        config = decode(base64.b64decode(data.get(".dockerconfigjson", "")), _DockerConfig, "Secret")
        yield from (config.auths or {}).items()
    elif secret.get("type") == "kubernetes.io/dockercfg":
        yield from decode(base64.b64decode(data.get(".dockercfg", "")), dict[str, _Login], "Secret").items()


def _split(key: str) -> tuple[str, str]:
    """The host and path of a key such as "https://index.docker.io/v1/"."""
    host, _, path = key.removeprefix("https://").removeprefix("http://").partition("/")
    path = path[3:] if path.startswith(("v1/", "v2/")) else path
    return DOCKER_HUB if host in _HUB_NAMES else host, path


def _matches(key: str, registry: str, repository: str) -> bool:
    """As a kubelet matches: a wildcard stands within one label, the port is equal, and the path is a prefix."""
    host, path = _split(key)
    if not repository.startswith(path):
        return False
    (pattern, _, port), (name, _, wanted_port) = host.partition(":"), registry.partition(":")
    patterns, labels = pattern.split("."), name.split(".")
    is_alike = port == wanted_port and len(patterns) == len(labels) and all(map(fnmatchcase, labels, patterns))
    return host == registry or is_alike
