"""Runs real Kubernetes on loopback, for the schema generator, differential tests and benchmarks."""

import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tools import binaries

READY_SECONDS = 120
# For comparing answers. With the cache, a write is first tried on a copy that may be stale: admission then runs twice,
# and a pod that was just bound is deleted as if it had no node.
NO_WATCH_CACHE = "--watch-cache=false"
Program = AbstractContextManager[subprocess.Popen[bytes]]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def program(name: str, folder: Path, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run one of the pinned programs for the length of the block, with its log in `folder`."""
    with (folder / f"{name}.log").open("ab") as log:
        process = subprocess.Popen([binaries.path(name), *flags], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def scheduler(folder: Path, kubeconfig: Path, *, leader_elect: bool = False, flags: Sequence[str] = ()) -> Program:
    """kube-scheduler against any cluster, with its rate limits lifted."""
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": leader_elect},
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 10000, "burst": 10000},
    }
    (folder / "scheduler.json").write_text(json.dumps(config))
    return program("kube-scheduler", folder, f"--config={folder}/scheduler.json", "--secure-port=0", *flags)


def controllers(folder: Path, kubeconfig: Path, *, leader_elect: bool = False, flags: Sequence[str] = ()) -> Program:
    """kube-controller-manager against any cluster, with its rate limits lifted."""
    return program(
        "kube-controller-manager",
        folder,
        f"--kubeconfig={kubeconfig}",
        f"--leader-elect={str(leader_elect).lower()}",
        f"--flex-volume-plugin-dir={folder}/flex",
        "--secure-port=0",
        "--kube-api-qps=10000",
        "--kube-api-burst=10000",
        *flags,
    )


@dataclass
class Upstream:
    folder: Path
    port: int = field(default_factory=free_port)
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    pids: list[int] = field(default_factory=list)

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def certificate(self) -> Path:
        return self.folder / "certs" / "apiserver.crt"

    def get(self, path: str, accept: str = "application/json") -> tuple[int, bytes]:
        tls = ssl.create_default_context(cafile=self.certificate)
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=tls, timeout=60)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}", "Accept": accept})
            response = connection.getresponse()
            return response.status, response.read()

    def get_json(self, path: str, accept: str = "application/json") -> Any:
        status, body = self.get(path, accept)
        if status != 200:
            raise RuntimeError(f"GET {path}: {status} {body[:200]!r}")
        return json.loads(body)


@contextmanager
def upstream(folder: Path, *parts: str, flags: Sequence[str] = ()) -> Iterator[Upstream]:
    """etcd and kube-apiserver, plus the parts named: "scheduler" and "controllers". `flags` are the server's."""
    folder.mkdir(parents=True, exist_ok=True)
    server = Upstream(folder)
    _write_configuration(server)
    client_url, peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    with ExitStack() as stack:

        def start(running: Program) -> None:
            server.pids.append(stack.enter_context(running).pid)

        start(program("etcd", folder, *_etcd_flags(folder, client_url, peer_url)))
        if seconds := os.environ.get("KUBETTE_UPSTREAM_LAG"):
            from tools.lag import lagging

            client_url = stack.enter_context(lagging(client_url, float(seconds)))
        start(program("kube-apiserver", folder, *_apiserver_flags(server, client_url), *flags))
        _wait_until_ready(server)
        if "scheduler" in parts:
            start(scheduler(folder, server.kubeconfig))
        if "controllers" in parts:
            keys = [f"--service-account-private-key-file={folder}/sa.key", f"--root-ca-file={server.certificate}"]
            start(controllers(folder, server.kubeconfig, flags=keys))
        yield server


def _etcd_flags(folder: Path, client_url: str, peer_url: str) -> list[str]:
    return [
        f"--data-dir={folder}/etcd",
        "--quota-backend-bytes=8000000000",
        f"--listen-client-urls={client_url}",
        f"--advertise-client-urls={client_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]


def _apiserver_flags(server: Upstream, etcd_url: str) -> list[str]:
    folder = server.folder
    return [
        f"--etcd-servers={etcd_url}",
        f"--cert-dir={folder}/certs",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={server.port}",
        "--endpoint-reconciler-type=none",
        f"--egress-selector-config-file={folder}/egress.json",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=Node,RBAC",
        "--allow-privileged",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={folder}/sa.key",
        f"--service-account-signing-key-file={folder}/sa.key",
    ]


def _write_configuration(server: Upstream) -> None:
    folder = server.folder
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    (folder / "sa.key").write_bytes(key)
    (folder / "tokens.csv").write_text(f"{server.token},admin,admin,system:masters\n")
    # Calls to Services, pods and nodes go to a dead socket, so no manifest makes upstream dial out.
    dead_end = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": f"{folder}/nowhere.sock"}}}
    egress = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": dead_end}],
    }
    (folder / "egress.json").write_text(json.dumps(egress))
    address = {"server": f"https://127.0.0.1:{server.port}", "certificate-authority": str(server.certificate)}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "upstream", "cluster": address}],
        "users": [{"name": "admin", "user": {"token": server.token}}],
        "contexts": [{"name": "upstream", "context": {"cluster": "upstream", "user": "admin"}}],
        "current-context": "upstream",
    }
    server.kubeconfig.touch(mode=0o600)
    server.kubeconfig.write_text(json.dumps(kubeconfig))


def _wait_until_ready(server: Upstream) -> None:
    deadline = time.monotonic() + READY_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            if server.get("/readyz")[0] == 200 and server.get("/api/v1/namespaces/default")[0] == 200:
                return
        time.sleep(0.05)
    raise TimeoutError(f"kube-apiserver is not ready after {READY_SECONDS} s; see its log in {server.folder}")
