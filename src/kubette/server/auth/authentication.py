"""Who sent a request: a client certificate or a bearer token, and then impersonation."""

from __future__ import annotations

import base64
from urllib.parse import unquote

from aiohttp import hdrs
from multidict import CIMultiDictProxy, istr

from kubette.api import errors
from kubette.api.requests import AUTHENTICATED, Request, User
from kubette.registry.registry import Registry
from kubette.server.wire.exchange import Exchange
from kubette.streaming.upgrades import BEARER_PROTOCOL

UNAUTHENTICATED = "system:unauthenticated"
ANONYMOUS = User("system:anonymous", (UNAUTHENTICATED,))
PUBLIC_PATHS = frozenset({"/healthz", "/livez", "/readyz", "/version", "/version/"})
_USER, _GROUP, _UID = istr("Impersonate-User"), istr("Impersonate-Group"), istr("Impersonate-Uid")
_EXTRA_PREFIX = "impersonate-extra-"
_AUTHENTICATION = "authentication.k8s.io"


def authenticate(exchange: Exchange, registry: Registry) -> User:
    """Raises a 401, or a 403 for impersonation that is not allowed."""
    headers = exchange.http.headers
    user = exchange.connection.certified_user
    try:
        if user is None:
            if token := _bearer_token(exchange):
                user = registry.authenticate(token)
            elif exchange.request.path in PUBLIC_PATHS:
                user = ANONYMOUS
    finally:
        if exchange.telemetry:
            exchange.telemetry.authenticated(user)
    if user is None:
        raise errors.unauthorized()
    if headers.get(_USER):
        return _impersonated(user, headers, registry)
    if _GROUP in headers or _UID in headers:
        raise errors.internal("requested groups or a UID without impersonating a user")
    return user


def _bearer_token(exchange: Exchange) -> str:
    scheme, _, token = exchange.http.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    for protocol in exchange.websocket_protocols:
        if protocol.startswith(BEARER_PROTOCOL):
            try:
                return base64.urlsafe_b64decode(protocol.removeprefix(BEARER_PROTOCOL) + "==").decode()
            except ValueError:
                raise errors.unauthorized() from None
    return ""


def _impersonated(actor: User, headers: CIMultiDictProxy[str], registry: Registry) -> User:
    def require(plural: str, name: str, group: str = "", namespace: str = "", subresource: str = "") -> None:
        registry.authorizer.require(
            Request("impersonate", group, "v1", plural, namespace, name, subresource, user=actor)
        )

    name, uid = _text(headers[_USER]), _text(headers.get(_UID, ""))
    groups = [_text(group) for group in headers.getall(_GROUP, ())]
    account = name.split(":") if name.startswith("system:serviceaccount:") else []
    if is_account := len(account) == 4 and all(account):
        require("serviceaccounts", account[3], namespace=account[2])
    else:
        require("users", name)
    for group in groups:
        require("groups", group)
    extra: dict[str, list[str]] = {}
    for header, value in headers.items():
        if header.lower().startswith(_EXTRA_PREFIX):
            key = unquote(header.lower().removeprefix(_EXTRA_PREFIX))
            require("userextras", _text(value), _AUTHENTICATION, subresource=key)
            extra.setdefault(key, []).append(_text(value))
    if uid:
        require("uids", uid, _AUTHENTICATION)
    if is_account and not groups:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{account[2]}"]
    implied = UNAUTHENTICATED if name == ANONYMOUS.name else AUTHENTICATED
    if implied not in groups and UNAUTHENTICATED not in groups:
        groups.append(implied)
    return User(name, tuple(groups), uid, extra)


def _text(header: str) -> str:
    """With U+FFFD for bytes that are not UTF-8."""
    return header.encode(errors="surrogateescape").decode(errors="replace")
