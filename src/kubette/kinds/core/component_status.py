"""ComponentStatus: made up on each read, and never stored."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kubette.api import errors
from kubette.api.objects import Obj, name_of
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.registry.call import Call
from kubette.registry.strategy import Cells, Strategy
from kubette.registry.verbs import reads


class ComponentStatusStrategy(Strategy):
    deprecation = "v1 ComponentStatus is deprecated in v1.19+"

    def __init__(self, resource: Resource[Any], health: Callable[[], str | None]) -> None:
        super().__init__(resource)
        self._health = health
        self.handlers = {("get", ""): self._get, ("list", ""): self._list}

    def _statuses(self) -> list[Obj]:
        """Only the store is probed. The other two are listed for the scripts that expect them."""
        problems = {"controller-manager": None, "etcd-0": self._health(), "scheduler": None}
        return [
            {
                **self.header,
                "metadata": {"name": name},
                "conditions": [{"type": "Healthy", "status": str(not problem), "message": problem or "ok"}],
            }
            for name, problem in problems.items()
        ]

    async def _get(self, call: Call) -> Reply:
        for status in self._statuses():
            if name_of(status) == call.request.name:
                return Reply(200, status)
        raise errors.not_found(self.resource, call.request.name)

    async def _list(self, call: Call) -> Reply:
        items = list(filter(reads.query_of(call).selects, self._statuses()))
        return Reply(200, {**self.header, "kind": self.list_kind, "metadata": {}, "items": items})

    def cells(self, obj: Obj, now: float) -> Cells:
        (health,) = obj["conditions"]
        return [name_of(obj), "Healthy" if health["status"] == "True" else "Unhealthy", health["message"], ""]
