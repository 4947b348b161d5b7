"""Kubeconfigs for identities other than the administrator. They hold real credentials, which every client can use."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kubette.api.errors import InputError
from kubette.api.objects import Obj, key_of
from kubette.api.resources import SERVICE_ACCOUNTS
from kubette.cluster.wiring.kubeconfig import certificate_login, kubeconfig_text, write_kubeconfig
from kubette.cluster.wiring.parts import Parts

TOKEN_SECONDS = 10 * 365 * 86400  # so that a test can advance the clock
MAX_NAME_BYTES = 64  # of a certificate's common name


async def kubeconfig_for(
    parts: Parts, url: str, user: str | None, groups: Sequence[str], service_account: str | None, namespace: str
) -> Path:
    if (user is None) == (service_account is None) or (groups and user is None):
        raise InputError("give either user=, with any groups=, or service_account=")
    if user is not None and not url.startswith("https:"):
        raise InputError("a simulated test has no TLS, and so no client certificates: use service_account=")
    credentials = parts.identity.credentials
    if service_account is not None:
        namespace, name = key_of(account_named(parts, service_account, namespace))
        request = {"spec": {"expirationSeconds": TOKEN_SECONDS}}
        issued = await parts.client.call("create", SERVICE_ACCOUNTS, namespace, name, "token", request)
        login = {"token": issued["status"]["token"]}
    elif not user or len(user.encode()) > MAX_NAME_BYTES:
        raise InputError(f"a user's name must have 1 to {MAX_NAME_BYTES} bytes to fit a certificate, not {user!r}")
    elif isinstance(groups, str) or not all(isinstance(group, str) and group for group in groups):
        raise InputError(f"groups must be a list of names, such as ['developers'], not {groups!r}")
    else:
        login = certificate_login(credentials, user, groups)
    path = parts.temporary_folder / f"kubeconfig-{sum(1 for _ in parts.temporary_folder.iterdir())}"
    write_kubeconfig(path, kubeconfig_text(url, credentials.ca_certificate, "kubette", login, namespace))
    return path


def account_named(parts: Parts, given: str, namespace: str | None) -> Obj:
    """From "NAME" or "NAMESPACE/NAME"."""
    place, _, name = given.rpartition("/")
    place = place or namespace or "default"
    if (account := parts.store.cache.get("serviceaccounts", place, name)) is None:
        raise InputError(f"there is no ServiceAccount {name!r} in the namespace {place!r}: apply it first")
    return account
