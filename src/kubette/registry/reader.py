"""`Reader`: committed objects, for strategies, admission and authentication. It has no way to write."""

from kubette.api.objects import Obj
from kubette.store import Store


class Reader:
    """A collection is named as its resource is, such as "pods" or "deployments.apps"."""

    def __init__(self, store: Store) -> None:
        self._store, cache = store, store.cache
        self.get, self.in_namespace, self.has_any = cache.get, cache.in_namespace, cache.has_any

    @property
    def revision(self) -> int:
        return self._store.cache.revision

    def in_order(self, collection: str, namespace: str | None) -> list[Obj]:
        """By namespace and name. With None, those of every namespace."""
        return self._store.cache.sorted_at(collection, namespace, self.revision)

    async def latest(self, collection: str, namespace: str, name: str) -> Obj | None:
        """Unlike `get`, this sees what was just written through another server."""
        return await self._store.latest(collection, (namespace, name))

    async def look_up(self, collection: str, namespace: str, name: str) -> Obj | None:
        """Like `get`, but it makes sure before it says that an object is absent."""
        return self.get(collection, namespace, name) or await self.latest(collection, namespace, name)
