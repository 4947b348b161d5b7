"""What a list in pages keeps between its requests: continue tokens, and the sorted collections that they point into."""

import base64
import contextlib
from typing import Any

import msgspec

from kubette.api import errors
from kubette.api.objects import Obj, name_of, namespace_of, revision_of
from kubette.store import Cache, StaleWrite, Store

TOKEN_SECONDS = 300  # upstream compacts etcd this often, so that no client can count on more
COMPACTIONS = "kubette.compaction"  # no resource serves it
_KEPT_SNAPSHOTS = 8


class ContinueToken(msgspec.Struct, omit_defaults=True):
    """Where a paged list goes on."""

    v: str
    rv: int
    start: str
    began: float | None = None  # when the first page was served

    def has_expired(self, now: float) -> bool:
        return self.rv > 0 and self.began is not None and now - self.began > TOKEN_SECONDS

    def text(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")


class TokenExpired(errors.ApiError):
    """Its Status has a token with which the list can go on from the same name, at the current revision."""

    def __init__(self, token: ContinueToken) -> None:
        message = (
            "The provided continue parameter is too old to display a consistent list result. Start a new list, or "
            "go on with the token in this response, whose pages may show changes made since the first page."
        )
        super().__init__(410, "Expired", message)
        self._fresh = ContinueToken(token.v, -1, token.start)

    @property
    def status(self) -> dict[str, Any]:
        return {**super().status, "metadata": {"continue": self._fresh.text()}}


async def leave_behind(store: Store, revision: int) -> None:
    """An expired revision is never the current one. As upstream's compaction does, write a record to move past it."""
    if store.cache.revision == revision:
        last = store.cache.get(COMPACTIONS, "", "last")
        with contextlib.suppress(StaleWrite, errors.ApiError):
            await store.put(COMPACTIONS, {"metadata": {"name": "last"}}, revision_of(last) if last else 0)


class Snapshots:
    """The sorted collections that paged lists are walking, so that a page costs only its own length."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._kept: dict[tuple[str, str | None, int], list[Obj]] = {}

    def take(self, collection: str, namespace: str | None, revision: int) -> list[Obj]:
        kept = self._kept.pop((collection, namespace, revision), None)
        return self._cache.sorted_at(collection, namespace, revision) if kept is None else kept

    def keep(self, collection: str, namespace: str | None, revision: int, objects: list[Obj]) -> None:
        self._kept[collection, namespace, revision] = objects
        if len(self._kept) > _KEPT_SNAPSHOTS:
            del self._kept[next(iter(self._kept))]


def position_of(obj: Obj) -> str:
    return f"{namespace_of(obj)}/{name_of(obj)}"


def read_token(text: str) -> ContinueToken:
    try:
        token = msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=ContinueToken)
        if not token.rv:
            raise ValueError(f"incorrect encoded start resourceVersion (version {token.v})")
        if not token.start:
            raise ValueError(f"encoded start key empty (version {token.v})")
    except ValueError as error:
        raise errors.bad_request(f"invalid continue token: continue key is not valid: {error}") from None
    return token
