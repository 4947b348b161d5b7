"""Where to ask for an image: its mirrors, and then its registry."""

from collections.abc import Sequence

from kubette.api.errors import InputError
from kubette.formats.urls import http_url, is_loopback
from kubette.node.images.references import DOCKER_HUB


def parse_mirror(text: str) -> tuple[str, str]:
    """From "[REGISTRY=]URL" to the registry, which may be "*", and the root of the mirror's API."""
    registry, _, url = text.rpartition("=")
    if "@" in text:
        raise InputError("a registry mirror's URL cannot hold a password: use `docker login` for the mirror")
    if not (parts := http_url(url)) or parts.query or parts.fragment:
        raise InputError(f"cannot read the registry mirror {text!r}: expected [REGISTRY=]https://HOST[:PORT]")
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        raise InputError(f"cannot use the registry mirror {text!r}: plain HTTP is only for loopback")
    root = url.rstrip("/") if "v2" in parts.path.split("/") else url.rstrip("/") + "/v2"
    return DOCKER_HUB if registry in ("", "index.docker.io") else registry, root


def mirrors_of(registry: str, mirrors: Sequence[str]) -> list[str]:
    return [root for mirrored, root in map(parse_mirror, mirrors) if mirrored in (registry, "*")]


def root_of(registry: str) -> str:
    return f"https://{'registry-1.docker.io' if registry == DOCKER_HUB else registry}/v2"
