"""Where an etcd cluster is, and the certificates to use with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kubette.api.errors import InputError

DEFAULT_PORT = 2379


@dataclass(frozen=True)
class EtcdSettings:
    urls: Sequence[str]
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if not self.urls:
            raise InputError("name at least one etcd member, such as http://127.0.0.1:2379")
        for url in self.urls:
            address_of(url)
        if (self.certificate is None) != (self.key is None):
            raise InputError("etcd's client certificate and key must be given together")
        if (self.ca or self.certificate) and not all(url.startswith("https:") for url in self.urls):
            raise InputError("certificates for etcd were given, so each of its URLs must be https")


def address_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not parts.username and parts.path in ("", "/"):
            return parts.netloc if parts.port else f"{parts.netloc}:{DEFAULT_PORT}"
    except ValueError:
        pass
    raise InputError("an etcd URL must be http://HOST:PORT or https://HOST:PORT, with no user or path")
