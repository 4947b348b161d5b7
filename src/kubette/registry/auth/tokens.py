"""Judges bearer tokens. A service account's is good only while the objects that it is bound to exist.

The other two kinds are the administrator's token and bootstrap tokens.
"""

from __future__ import annotations

import functools
import hmac
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubette.api import bootstrap_tokens
from kubette.api.errors import quote
from kubette.api.interfaces import API_AUDIENCES, LEGACY_ISSUER, Tokens
from kubette.api.objects import Obj, dig, is_terminating, uid_of
from kubette.api.requests import AUTHENTICATED, User
from kubette.api.times import parse_time
from kubette.registry.reader import Reader

LEEWAY_SECONDS = 60  # for expiry, and for a bound object that is being deleted
_INVALIDATED = "service account token has been invalidated"
_LEGACY_CLAIM = "kubernetes.io/serviceaccount/"
_BOOTSTRAP_TOKEN = re.compile(r"([a-z0-9]{6})\.([a-z0-9]{16})")
_BOOTSTRAP_GROUP = re.compile(rf"{bootstrap_tokens.GROUP}:[a-z0-9:-]{{0,255}}[a-z0-9]")


class Verdict(NamedTuple):
    user: User | None
    audiences: Sequence[str] = ()
    error: str = ""


class _Rejected(Exception):
    pass


class Authenticator:
    def __init__(self, reader: Reader, signer: Callable[[], Tokens], now: Callable[[], float]) -> None:
        self._reader, self._signer, self._now = reader, signer, now

    def review(self, token: str, audiences: Sequence[str] = API_AUDIENCES) -> Verdict:
        signer = self._signer()
        if user := signer.static_user(token) or self._bootstrap_user(token):
            shared = [audience for audience in audiences if audience in API_AUDIENCES]
            return Verdict(user, shared) if shared else Verdict(None, error="invalid bearer token")
        token = token.strip()  # as upstream does for a JWT, such as one read from a file with its line break
        if (claims := signer.verify(token)) is None:
            why = signer.why_unverified(token)
            return Verdict(None, error=f"[invalid bearer token, {why}]" if why else "invalid bearer token")
        granted = claims.get("aud") or API_AUDIENCES
        try:
            if not (shared := [audience for audience in audiences if audience in granted]):
                raise _Rejected(
                    f"token audiences {_listed(granted)} is invalid for the target audiences {_listed(audiences)}"
                )
            legacy = claims.get("iss") == LEGACY_ISSUER
            return Verdict(self._secret_user(claims) if legacy else self._bound_user(claims), shared)
        except _Rejected as rejected:
            return Verdict(None, error=f"[invalid bearer token, {rejected}]")

    def _bootstrap_user(self, token: str) -> User | None:
        if not (parts := _BOOTSTRAP_TOKEN.fullmatch(token)):
            return None
        secret = self._reader.get("secrets", bootstrap_tokens.NAMESPACE, bootstrap_tokens.NAME_PREFIX + parts[1])
        if secret is None or not bootstrap_tokens.is_token(secret) or is_terminating(secret):
            return None
        field = functools.partial(bootstrap_tokens.field_of, secret)
        groups = field("auth-extra-groups").split(",") if field("auth-extra-groups") else []
        is_valid = (
            hmac.compare_digest(field("token-secret").encode(), parts[2].encode())
            and field("token-id") == parts[1]
            and field("usage-bootstrap-authentication") == "true"
            and self._now() < bootstrap_tokens.expiry_of(secret)
            and all(map(_BOOTSTRAP_GROUP.fullmatch, groups))
        )
        user = User(f"system:bootstrap:{parts[1]}", (*sorted({bootstrap_tokens.GROUP, *groups}), AUTHENTICATED))
        return user if is_valid else None

    def _bound_user(self, claims: Obj) -> User:
        if self._now() > claims["exp"] + LEEWAY_SECONDS:
            raise _Rejected("service account token has expired")
        bindings = claims["kubernetes.io"]
        namespace = bindings["namespace"]
        account = self._alive("serviceaccounts", namespace, bindings["serviceaccount"])
        for kind in ("pod", "secret"):
            if kind in bindings:
                self._alive(f"{kind}s", namespace, bindings[kind])
        if "node" in bindings and "pod" not in bindings:  # a pod's node is named only for information
            self._alive("nodes", "", bindings["node"])
        extra = {
            f"authentication.kubernetes.io/{kind}-{key}": [value]
            for kind in ("pod", "node")
            for key, value in bindings.get(kind, {}).items()
            if value
        }
        if "jti" in claims:
            extra["authentication.kubernetes.io/credential-id"] = [f"JTI={claims['jti']}"]
        return user_of(account, extra)

    def _secret_user(self, claims: Obj) -> User:
        namespace = claims[f"{_LEGACY_CLAIM}namespace"]
        self._alive("secrets", namespace, {"name": claims[f"{_LEGACY_CLAIM}secret.name"]})
        reference = {key: claims[f"{_LEGACY_CLAIM}service-account.{key}"] for key in ("name", "uid")}
        return user_of(self._alive("serviceaccounts", namespace, reference), {})

    def _alive(self, collection: str, namespace: str, reference: Obj) -> Obj:
        obj = self._reader.get(collection, namespace, reference["name"])
        is_account, kind = collection == "serviceaccounts", collection.removesuffix("s")
        if obj is None:
            raise _Rejected(f"{collection} {quote(reference['name'])} not found" if is_account else _INVALIDATED)
        if (claimed := reference.get("uid", uid_of(obj))) != uid_of(obj):
            whose, claim = ("service account", "claim") if is_account else (kind, f"service account {kind} ref claim")
            raise _Rejected(f"{whose} UID ({uid_of(obj)}) does not match {claim} ({claimed})")
        deleted = dig(obj, "metadata", "deletionTimestamp")
        if deleted and parse_time(deleted) < self._now() - LEEWAY_SECONDS:
            account = f"service account {namespace}/{reference['name']} has been deleted"
            raise _Rejected(account if is_account else _INVALIDATED)
        return obj


def _listed(audiences: Sequence[str]) -> str:
    return f"[{' '.join(map(quote, audiences))}]"


def user_of(account: Obj, extra: dict[str, list[str]]) -> User:
    namespace, name = account["metadata"]["namespace"], account["metadata"]["name"]
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}", AUTHENTICATED)
    return User(f"system:serviceaccount:{namespace}:{name}", groups, uid_of(account), extra)
