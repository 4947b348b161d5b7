from collections.abc import Mapping
from typing import Any

from kubette.store import Store


class Identity:
    def __init__(self, store: Store, services: Mapping[str, str]) -> None:
        self._store, self._services = store, services

    def tokens(self) -> Any:
        raise NotImplementedError

    def webhooks(self) -> Any:
        raise NotImplementedError
