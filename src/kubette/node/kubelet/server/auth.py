"""Who may call the kubelet's API. As a kubelet in webhook mode does, it asks the API server."""

from __future__ import annotations

from aiohttp import hdrs

from kubette.api.client import Client, review
from kubette.api.errors import ApiError, internal, unauthorized
from kubette.api.requests import MASTERS, User
from kubette.api.resources import SUBJECT_ACCESS_REVIEWS, TOKEN_REVIEWS
from kubette.streaming.upgrades import Upgradable

# By the first part of a path. Permission for any one of them is enough, and all other paths need "proxy".
_SUBRESOURCES = {
    "stats": ("stats",),
    "metrics": ("metrics",),
    "logs": ("log",),
    "healthz": ("healthz", "proxy"),
    "pods": ("pods", "proxy"),
}
_NEVER_READ_ONLY = ("exec", "attach", "portForward")  # a WebSocket begins with GET


async def authorize(client: Client, exchange: Upgradable, node_name: str, route: str) -> None:
    """Raises `ApiError`."""
    user = exchange.connection.certified_user or await _token_user(client, exchange)
    if MASTERS in user.groups:
        return
    verb = "get" if exchange.http.method in ("GET", "HEAD") and route not in _NEVER_READ_ONLY else "create"
    subresources = _SUBRESOURCES.get(route, ("proxy",))
    for subresource in subresources:
        target = {"verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource, "name": node_name}
        who = {"user": user.name, "groups": list(user.groups), "uid": user.uid, "extra": user.extra}
        try:
            status = await review(client, SUBJECT_ACCESS_REVIEWS, who | {"resourceAttributes": target})
        except ApiError as error:
            raise internal(f"the node cannot ask whether {user.name} is allowed: {error.message}") from None
        if status.get("allowed"):
            return
    what = f"user={user.name}, verb={verb}, resource=nodes, subresource(s)=[{' '.join(subresources)}]"
    raise ApiError(403, "Forbidden", f"Forbidden ({what})")


async def _token_user(client: Client, exchange: Upgradable) -> User:
    scheme, _, token = exchange.http.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() != "bearer" or not token or not token.isascii():
        raise unauthorized()
    try:
        status = await review(client, TOKEN_REVIEWS, {"token": token})
    except ApiError:
        raise unauthorized() from None
    if not status.get("authenticated"):
        raise unauthorized()
    info = status["user"]
    return User(info["username"], tuple(info.get("groups", ())), info.get("uid", ""), info.get("extra", {}))
