"""Judges bearer tokens. A service account's is good only while the objects that it is bound to exist."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from kubette.api.errors import quote
from kubette.api.interfaces import API_AUDIENCES
from kubette.api.objects import Obj, dig, uid_of
from kubette.api.requests import AUTHENTICATED, User
from kubette.api.times import parse_time

if TYPE_CHECKING:
    from kubette.registry.registry import Registry

LEEWAY_SECONDS = 60  # for expiry, and for a bound object that is being deleted
LEGACY_ISSUER = "kubernetes/serviceaccount"
_LEGACY_CLAIM = "kubernetes.io/serviceaccount/"


class Verdict(NamedTuple):
    user: User | None
    audiences: Sequence[str] = ()
    error: str = ""


class _Rejected(Exception):
    pass


def review(registry: Registry, token: str, audiences: Sequence[str] = API_AUDIENCES) -> Verdict:
    signer = registry.ports.tokens()
    if user := signer.static_user(token):
        shared = [audience for audience in audiences if audience in API_AUDIENCES]
        return Verdict(user, shared) if shared else Verdict(None, error="invalid bearer token")
    if (claims := signer.verify(token)) is None:
        return Verdict(None, error="invalid bearer token")
    granted = claims.get("aud") or API_AUDIENCES
    try:
        if not (shared := [audience for audience in audiences if audience in granted]):
            raise _Rejected(
                f"token audiences {_listed(granted)} is invalid for the target audiences {_listed(audiences)}"
            )
        legacy = claims.get("iss") == LEGACY_ISSUER
        return Verdict(_secret_user(registry, claims) if legacy else _bound_user(registry, claims), shared)
    except _Rejected as why:
        return Verdict(None, error=f"[invalid bearer token, {why}]")


def _listed(audiences: Sequence[str]) -> str:
    return f"[{' '.join(map(quote, audiences))}]"


def _bound_user(registry: Registry, claims: Obj) -> User:
    if registry.scope.now() > claims["exp"] + LEEWAY_SECONDS:
        raise _Rejected("service account token has expired")
    bindings = claims["kubernetes.io"]
    namespace = bindings["namespace"]
    account = _alive(registry, "serviceaccounts", namespace, bindings["serviceaccount"])
    for kind in ("pod", "secret"):
        if kind in bindings:
            _alive(registry, f"{kind}s", namespace, bindings[kind])
    if "node" in bindings and "pod" not in bindings:  # a pod's node is named only for information
        _alive(registry, "nodes", "", bindings["node"])
    extra = {
        f"authentication.kubernetes.io/{kind}-{key}": [value]
        for kind in ("pod", "node")
        for key, value in bindings.get(kind, {}).items()
        if value
    }
    if "jti" in claims:
        extra["authentication.kubernetes.io/credential-id"] = [f"JTI={claims['jti']}"]
    return _user_of(account, extra)


def _secret_user(registry: Registry, claims: Obj) -> User:
    namespace = claims[f"{_LEGACY_CLAIM}namespace"]
    _alive(registry, "secrets", namespace, {"name": claims[f"{_LEGACY_CLAIM}secret.name"]})
    reference = {key: claims[f"{_LEGACY_CLAIM}service-account.{key}"] for key in ("name", "uid")}
    return _user_of(_alive(registry, "serviceaccounts", namespace, reference), {})


def _alive(registry: Registry, collection: str, namespace: str, reference: Obj) -> Obj:
    obj = registry.store.cache.get(collection, namespace, reference["name"])
    if obj is None:
        raise _Rejected(f"{collection} {quote(reference['name'])} not found")
    deleted = dig(obj, "metadata", "deletionTimestamp")
    if reference.get("uid", uid_of(obj)) != uid_of(obj) or (
        deleted and parse_time(deleted) < registry.scope.now() - LEEWAY_SECONDS
    ):
        raise _Rejected("service account token has been invalidated")
    return obj


def _user_of(account: Obj, extra: dict[str, list[str]]) -> User:
    namespace, name = account["metadata"]["namespace"], account["metadata"]["name"]
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}", AUTHENTICATED)
    return User(f"system:serviceaccount:{namespace}:{name}", groups, uid_of(account), extra)
