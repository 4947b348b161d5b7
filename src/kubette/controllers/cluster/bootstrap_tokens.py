"""Deletes bootstrap tokens once they have expired."""

from __future__ import annotations

import math

from kubette.api import bootstrap_tokens
from kubette.api.objects import Key
from kubette.api.resources import SECRETS
from kubette.api.types import Secret
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_seen


class TokenCleaner(Controller):
    component = "token-cleaner-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.secrets = self.watch(SECRETS, self._secret_changed)

    def _secret_changed(self, old: Secret | None, new: Secret | None) -> None:
        if bootstrap_tokens.is_token(new or old or {}):
            self.enqueue(old, new)

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        if (secret := self.secrets.get(*key)) is None or not bootstrap_tokens.is_token(secret):
            return
        left = bootstrap_tokens.expiry_of(secret) - self.scope.now()
        if left <= 0:
            await delete_seen(self.client, SECRETS, secret)
        elif left < math.inf:
            self.queue.add_after(key, left)
