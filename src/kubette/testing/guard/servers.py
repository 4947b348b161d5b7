"""The server that a test should reach, and the ones that it must not."""

from __future__ import annotations

import atexit
import contextlib
import functools
import ipaddress
import json
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kubette.api.errors import InputError
from kubette.cluster.api.blocking import RUNNING_URLS, Cluster
from kubette.formats.files import read_text

Address = tuple[str, int]
MAX_KUBECONFIG_BYTES = 16 << 20
# A pattern and not a parser, so that a file which only some clients accept is covered too.
_SERVER = re.compile(r"""\b(?:server|proxy-url)["']?\s*:\s*["']?([^\s"',}]+)""")
_DEFAULT_PORTS = {"http": 80, "socks5": 1080}


@dataclass(frozen=True)
class Target:
    url: str
    kubeconfig: Path
    token: str
    ca_certificate: str = ""

    @classmethod
    def of(cls, cluster: Cluster) -> Target:
        credentials = cluster._started().parts.identity.credentials
        return cls(cluster.url, cluster.kubeconfig, credentials.admin_token, credentials.ca_certificate)


@functools.cache
def placeholder() -> Target:
    """The target where no cluster listens. A simulated cluster answers at this address, in memory."""
    reserved, folder = socket.socket(), Path(tempfile.mkdtemp(prefix="kubette-"))
    reserved.bind(("127.0.0.1", 0))  # it never listens, so a connection is refused
    atexit.register(reserved.close)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    target = Target(f"http://127.0.0.1:{reserved.getsockname()[1]}", folder / "kubeconfig", "kubette")
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "kubette",
        "clusters": [{"name": "kubette", "cluster": {"server": target.url}}],
        "users": [{"name": "kubette", "user": {"token": target.token}}],
        "contexts": [{"name": "kubette", "context": {"cluster": "kubette", "user": "kubette", "namespace": "default"}}],
    }
    target.kubeconfig.write_text(json.dumps(config))
    return target


class RealServers:
    """The servers of `KUBECONFIG`, of the files in ~/.kube, and of the cluster that this process runs in."""

    def __init__(self) -> None:
        self.home = Path(os.path.expanduser("~"))
        listed = [Path(each).expanduser() for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
        self.addresses = {address for path in (*listed, *self.home.glob(".kube/*")) for address in addresses_in(path)}
        urls = [os.environ.get("KUBERNETES_MASTER"), os.environ.get("HELM_KUBEAPISERVER")]
        if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
            self.addresses |= {(f"kubernetes.default{end}", 443) for end in ("", ".svc", ".svc.cluster.local")}
            urls.append(f"{f'[{host}]' if ':' in host else host}:{os.environ.get('KUBERNETES_SERVICE_PORT', 443)}")
        self.addresses.update(filter(None, (address_of(url) for url in urls if url)))
        self.addresses -= {address_of(url) for url in (*RUNNING_URLS, placeholder().url)}
        self._resolved = functools.cache(_resolve)

    def include(self, host: str, port: int) -> bool:
        """Names are resolved only if the port matches, so that most tests cause no DNS query."""
        if not (names := [name for name, each in self.addresses if each == port]):
            return False
        if host.lower() in names:
            return True
        return any(self._resolved(name) & self._resolved(host) for name in names)

    def are_named_in(self, kubeconfig: Path) -> bool:
        return any(self.include(*address) for address in addresses_in(kubeconfig))


def addresses_in(kubeconfig: Path) -> Iterator[Address]:
    with contextlib.suppress(InputError, OSError, ValueError):
        if kubeconfig.is_file() and kubeconfig.stat().st_size <= MAX_KUBECONFIG_BYTES:
            yield from filter(None, map(address_of, _SERVER.findall(read_text(kubeconfig))))


def address_of(url: str) -> Address | None:
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        return (parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme, 443)) if parts.hostname else None
    except ValueError:
        return None


def _resolve(host: str) -> set[str]:
    try:
        addresses = [ipaddress.ip_address(info[4][0]) for info in socket.getaddrinfo(host or "localhost", None)]
    except (OSError, ValueError):
        return set()
    addresses = [getattr(each, "ipv4_mapped", None) or each for each in addresses]
    return {"loopback" if each.is_loopback or each.is_unspecified else str(each) for each in addresses}
