"""Points the Python clients at a test's cluster, where `KUBECONFIG` alone does not.

Safety does not rest on this module. It makes clients work that read their settings at import, or that prefer a pod's
service account, and it gives an early, clear error for one that leads elsewhere.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from kubette.cluster.api.blocking import RUNNING_URLS
from kubette.testing.guard.servers import Target
from kubette.testing.patching import Visit, replace, visiting

# The official client and its two async twins, which are generated alike.
GENERATED_CLIENTS = ("kubernetes", "kubernetes.aio", "kubernetes_asyncio")


def redirect_clients(target: Target, usual_kubeconfig: str, undo: contextlib.ExitStack) -> None:
    redirection = _Redirection(target, usual_kubeconfig, undo)
    visits: dict[str, Visit] = {
        **{f"{name}.config": functools.partial(redirection.generated_client, name) for name in GENERATED_CLIENTS},
        "kr8s": redirection.kr8s,
        "lightkube": redirection.lightkube,
        "kopf._core.intents.piggybacking": redirection.kopf,
    }
    undo.enter_context(visiting(visits))


class _Redirection:
    def __init__(self, target: Target, usual_kubeconfig: str, undo: contextlib.ExitStack) -> None:
        self._target, self._usual_kubeconfig, self._undo = target, usual_kubeconfig, undo

    def generated_client(self, package: str, config: Any) -> None:
        """It reads KUBECONFIG at import, and keeps a default configuration."""
        path, client = str(self._target.kubeconfig), sys.modules[f"{package}.client"]
        for module in (config, config.kube_config):
            if getattr(module, "KUBE_CONFIG_DEFAULT_LOCATION", None) == path:  # imported during this test
                module.KUBE_CONFIG_DEFAULT_LOCATION = self._usual_kubeconfig
            replace(self._undo, module, "KUBE_CONFIG_DEFAULT_LOCATION", path)
        replace(self._undo, client.Configuration, "_default", self._configuration(client.Configuration))
        replace(self._undo, client.ApiClient, "_default", None)
        self._restrict(
            client.ApiClient,
            ("configuration", "rest_client"),
            lambda fields: fields["configuration"].host,
            lambda: client.ApiClient(self._configuration(client.Configuration)),
        )

    def _configuration(self, configuration_class: Any) -> Any:
        target, configuration = self._target, configuration_class()
        configuration.host = target.url
        if target.ca_certificate:
            (ca_file := target.kubeconfig.with_name("kubette-ca.crt")).write_text(target.ca_certificate)
            configuration.ssl_ca_cert = str(ca_file)
        # The key's name changed between versions of the client.
        configuration.api_key = dict.fromkeys(("BearerToken", "authorization"), f"Bearer {target.token}")
        return configuration

    def kr8s(self, kr8s: Any) -> None:
        """It caches one Api per thread."""
        api = kr8s.asyncio.Api
        replace(self._undo, api, "_instances", {})
        self._restrict(api, ("auth", "_session"), lambda fields: fields["auth"].server, lambda: _refuse("kr8s"))

    def lightkube(self, lightkube: Any) -> None:
        """It prefers a mounted service account to any kubeconfig."""

        def absent(*_: object, **__: object) -> NoReturn:
            raise lightkube.ConfigError("a test's cluster is reached through its kubeconfig")

        replace(self._undo, lightkube.KubeConfig, "from_service_account", absent)
        for client in (lightkube.Client, lightkube.AsyncClient):
            self._restrict(
                client,
                ("_client",),
                lambda fields: fields["_client"].config.cluster.server,
                lambda: _refuse("lightkube"),
            )

    def kopf(self, logins: Any) -> None:
        """Its registries already hold the function that finds a mounted service account, so its code is replaced."""
        replace(self._undo, logins.login_with_service_account, "__code__", _no_login.__code__)

    def _restrict(
        self, owner: type, attributes: tuple[str, ...], server_of: Callable[[Any], str], stand_in: Callable[[], object]
    ) -> None:
        """Keeps every client from any server but a running kubette.

        One that was made before the test, as at import, gets its connection from the stand-in instead.
        """
        made_here: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        shared_stand_in = functools.cache(stand_in)

        def read(name: str, client: object) -> object:
            server = server_of(vars(client))
            # It has no server until it has read its kubeconfig.
            if not server or server.rstrip("/") in (self._target.url, *RUNNING_URLS):
                return vars(client)[name]
            if id(client) not in made_here:
                return getattr(shared_stand_in(), name)
            raise RuntimeError(
                f"this client leads to {server}, and a kubette test reaches only kubette: "
                "let it load the default kubeconfig inside the test"
            )

        def write(name: str, client: object, value: object) -> None:
            if name not in vars(client):
                made_here[id(client)] = client
            vars(client)[name] = value

        for name in attributes:
            restricted = property(functools.partial(read, name), functools.partial(write, name))
            replace(self._undo, owner, name, restricted)


def _refuse(library: str) -> NoReturn:
    raise RuntimeError(
        f"this {library} client was made before the test's cluster, so it leads to another one: "
        "make it inside the test, or in a fixture that takes `cluster`"
    )


def _no_login(*_: object, **__: object) -> None:
    return None
