"""Fails a test in which anything mutates an object that the store has shared."""

import msgspec


class MutationGuard:
    def __init__(self, cache):
        self._seen = [_fingerprint(obj) for collection in cache.collections() for obj in cache.list(collection)]
        cache.observe(None, lambda change: self._seen.append(_fingerprint(change.object)))

    def check(self):
        for obj, text in self._seen:
            assert msgspec.json.encode(obj) == text, f"a shared {obj['kind']} was mutated"


def _fingerprint(obj):
    return obj, msgspec.json.encode(obj)
