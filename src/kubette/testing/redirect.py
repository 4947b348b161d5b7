"""Points the Python clients and subprocesses at a test's cluster, and keeps them from the user's real one."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import pytest

from kubette.cluster.api.blocking import RUNNING_URLS, Cluster
from kubette.cluster.wiring.kubeconfig import IN_CLUSTER_VARIABLES
from kubette.testing.imports import Visit, visiting

# The official client and its two async twins, which are generated alike.
_GENERATED_CLIENTS = ("kubernetes", "kubernetes.aio", "kubernetes_asyncio")
_HELM_SETTINGS = ("APISERVER", "ASGROUPS", "ASUSER", "CAFILE", "CONTEXT", "TLS_SERVER_NAME", "TOKEN")
_OTHER_CLUSTER_VARIABLES = (*IN_CLUSTER_VARIABLES, "KUBERNETES_MASTER", *(f"HELM_KUBE{end}" for end in _HELM_SETTINGS))


@contextlib.contextmanager
def redirected(cluster: Cluster) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        redirection = _Redirection(cluster, patch)
        redirection.environment()
        visits: dict[str, Visit] = {
            **{f"{name}.config": functools.partial(redirection.generated_client, name) for name in _GENERATED_CLIENTS},
            "kr8s": redirection.kr8s,
            "lightkube": redirection.lightkube,
            "kopf._core.intents.piggybacking": redirection.kopf,
        }
        with visiting(visits):
            yield


class _Redirection:
    def __init__(self, cluster: Cluster, patch: pytest.MonkeyPatch) -> None:
        self._cluster, self._patch = cluster, patch
        self._usual_kubeconfig = os.environ.get("KUBECONFIG", "~/.kube/config")

    def environment(self) -> None:
        self._patch.setenv("KUBECONFIG", str(self._cluster.kubeconfig))
        for name in _OTHER_CLUSTER_VARIABLES:
            self._patch.delenv(name, raising=False)
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if unproxied != "*":
            for name in ("no_proxy", "NO_PROXY"):
                self._patch.setenv(name, ",".join(filter(None, (unproxied, "127.0.0.1"))))

    def generated_client(self, package: str, config: Any) -> None:
        """It reads KUBECONFIG at import, and keeps a default configuration."""
        path, client = str(self._cluster.kubeconfig), sys.modules[f"{package}.client"]
        for module in (config, config.kube_config):
            if getattr(module, "KUBE_CONFIG_DEFAULT_LOCATION", None) == path:  # imported during this test
                module.KUBE_CONFIG_DEFAULT_LOCATION = self._usual_kubeconfig
            self._patch.setattr(module, "KUBE_CONFIG_DEFAULT_LOCATION", path, raising=False)
        self._patch.setattr(client.Configuration, "_default", self._configuration(client.Configuration))
        self._patch.setattr(client.ApiClient, "_default", None, raising=False)
        self._fence(
            client.ApiClient,
            ("configuration", "rest_client"),
            lambda fields: fields["configuration"].host,
            lambda: client.ApiClient(self._configuration(client.Configuration)),
        )

    def _configuration(self, configuration_class: Any) -> Any:
        credentials = self._cluster._started().parts.identity.credentials
        authority = self._cluster.kubeconfig.with_name("kubette-ca.crt")
        authority.write_text(credentials.ca_certificate)
        configuration = configuration_class()
        configuration.host, configuration.ssl_ca_cert = self._cluster.url, str(authority)
        # The key's name changed between versions of the client.
        configuration.api_key = dict.fromkeys(("BearerToken", "authorization"), f"Bearer {credentials.admin_token}")
        return configuration

    def kr8s(self, kr8s: Any) -> None:
        """It caches one Api per thread."""
        api = kr8s.asyncio.Api
        self._patch.setattr(api, "_instances", {})
        self._fence(api, ("auth", "_session"), lambda fields: fields["auth"].server, lambda: _refuse("kr8s"))

    def lightkube(self, lightkube: Any) -> None:
        """It prefers a mounted service account to any kubeconfig."""

        def absent(*_: object, **__: object) -> NoReturn:
            raise lightkube.ConfigError("a test's cluster is reached through its kubeconfig")

        self._patch.setattr(lightkube.KubeConfig, "from_service_account", absent)
        for client in (lightkube.Client, lightkube.AsyncClient):
            self._fence(
                client,
                ("_client",),
                lambda fields: fields["_client"].config.cluster.server,
                lambda: _refuse("lightkube"),
            )

    def kopf(self, logins: Any) -> None:
        """Its registries hold the function that finds a mounted service account, so its body is what must go."""
        self._patch.setattr(logins.login_with_service_account, "__code__", _no_login.__code__)

    def _fence(
        self, owner: type, attributes: tuple[str, ...], server_of: Callable[[Any], str], stand_in: Callable[[], object]
    ) -> None:
        """Keeps every client from any server but a running kubette.

        One that was made before the test, as at import, gets its connection from the stand-in instead.
        """
        made_here: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        shared_stand_in = functools.cache(stand_in)

        def read(name: str, client: object) -> object:
            server = server_of(vars(client))
            if not server or server.rstrip("/") in RUNNING_URLS:  # it has none until it has read its kubeconfig
                return vars(client)[name]
            if id(client) not in made_here:
                return getattr(shared_stand_in(), name)
            raise RuntimeError(
                f"this client leads to {server}, and a test with the `cluster` fixture reaches only kubette: "
                "let it load the default kubeconfig inside the test"
            )

        def write(name: str, client: object, value: object) -> None:
            if name not in vars(client):
                made_here[id(client)] = client
            vars(client)[name] = value

        for name in attributes:
            fenced = property(functools.partial(read, name), functools.partial(write, name))
            self._patch.setattr(owner, name, fenced, raising=False)


def _refuse(library: str) -> NoReturn:
    raise RuntimeError(
        f"this {library} client was made before the test's cluster, so it leads to another one: "
        "make it inside the test, or in a fixture that takes `cluster`"
    )


def _no_login(*_: object, **__: object) -> None:
    return None
