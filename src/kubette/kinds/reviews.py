"""What the review kinds share: a create that is answered, and never stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from kubette.api.objects import Obj
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.registry.call import Call
from kubette.registry.strategy import Context, Strategy
from kubette.registry.verbs import reads, writes


class ReviewStrategy(Strategy, ABC):
    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.handlers["create", ""] = self._create

    @abstractmethod
    def answer(self, context: Context, review: Obj) -> Obj:
        """The whole reply."""

    async def _create(self, call: Call) -> Reply:
        review = writes.decoded(call, call.request.body)
        writes.drop_server_owned(review)
        await call.track_update(review, None)
        await reads.reach(call, None)
        return Reply(201, self.answer(call, await call.admit(review)))
