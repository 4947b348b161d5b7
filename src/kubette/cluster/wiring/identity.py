"""The cluster's keys and admin token, and the users that its own components act as.

The keys live in the store, so restarts, backups and other servers share them. The users' names tell the components'
requests from those of the code under test.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import revision_of
from kubette.api.requests import MASTERS
from kubette.store import StaleWrite, Store

if TYPE_CHECKING:
    from kubette.api.interfaces import Tokens
    from kubette.server.auth.credentials import Credentials

COLLECTION = "kubette.identity"  # no resource serves it
FORMAT_VERSION = 1
_KEY = "", "credentials"
# Each part's user name and user agent. "cluster" is the Python API and the manifests given at start-up.
OWN_USERS = {
    "cluster": ("system:kubette", "kubette"),
    "scheduler": ("system:kube-scheduler", "kube-scheduler"),
    "controllers": ("system:kube-controller-manager", "kube-controller-manager"),
    "node": ("system:kubelet", "kubelet"),
}
OWN_USER_NAMES = frozenset(name for name, _ in OWN_USERS.values())


class Identity:
    """Unless it is `kept` in a store, it is made on first use: a cluster with no sockets may never need keys."""

    last_port = 0

    @functools.cached_property
    def credentials(self) -> Credentials:
        from kubette.server.auth.credentials import new_credentials

        return new_credentials()

    @functools.cached_property
    def tokens(self) -> Tokens:
        from kubette.server.auth.tokens import TokenSigner

        return TokenSigner(self.credentials)

    @functools.cached_property
    def for_dialling_nodes(self) -> tuple[str, str]:
        """The CA, and a client certificate with its key."""
        from kubette.server.auth.credentials import issue

        pair = issue(self.credentials.ca, "kube-apiserver-kubelet-client", groups=[MASTERS])
        return self.credentials.ca_certificate, pair.certificate + pair.key

    @classmethod
    async def kept(cls, store: Store) -> Identity:
        """The stored one, or else a new one, stored. Of two servers that start at once, the first wins."""
        identity = cls()
        while (record := await store.latest(COLLECTION, _KEY)) is None:
            fields = msgspec.to_builtins(identity.credentials)
            try:
                await store.put(COLLECTION, {"metadata": {"name": _KEY[1]}, "version": FORMAT_VERSION, **fields}, 0)
            except StaleWrite:
                continue
        if record["version"] > FORMAT_VERSION:
            raise InputError("the stored credentials were written by a newer kubette: upgrade kubette to open them")
        from kubette.server.auth.credentials import Credentials

        identity.credentials = msgspec.convert(record, Credentials)
        identity.last_port = record.get("port", 0)
        return identity

    async def keep_port(self, store: Store, port: int) -> None:
        if port != self.last_port and (record := await store.latest(COLLECTION, _KEY)):
            await store.put(COLLECTION, {**record, "port": port}, revision_of(record))
