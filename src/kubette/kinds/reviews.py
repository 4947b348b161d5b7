"""What the review kinds share: a create that is answered, and never stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from kubette.api.objects import Obj
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.fieldmanager import managed_fields
from kubette.registry.call import Call
from kubette.registry.strategy import Strategy
from kubette.registry.verbs import writes

if TYPE_CHECKING:
    from kubette.registry.registry import Registry


class ReviewStrategy(Strategy, ABC):
    def __init__(self, registry: Registry, resource: Resource[Any]) -> None:
        super().__init__(registry, resource)
        self.handlers["create", ""] = self._create

    @abstractmethod
    def answer(self, call: Call, review: Obj) -> Obj:
        """The whole reply."""

    async def _create(self, call: Call) -> Reply:
        review = writes.decoded(call, call.request.body)
        writes.drop_server_owned(review)
        managed_fields.track_update(call, review, None)
        await self.registry.store.barrier()
        return Reply(201, self.answer(call, await call.admit(review)))
