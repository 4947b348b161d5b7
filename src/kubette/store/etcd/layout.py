"""The stored format on etcd.

Each write is one transaction that sets HEAD to a random id, and then puts or deletes one object. So HEAD's revision
is that of the last write, whatever else shares the etcd, and a writer can recognise its own write in the watch.
"""

from __future__ import annotations

from typing import Any

import msgspec
from aetcd import rpc

from kubette.api.objects import Key

FORMAT_VERSION = 1
FORMAT = b"/kubette/format"
LOG, LOG_END = b"/kubette/log/", b"/kubette/log0"
HEAD = LOG + b"head"
OBJECTS = LOG + b"objects/"  # then collection/namespace/name; the value is JSON with no resourceVersion


def key_for(collection: str, key: Key) -> bytes:
    return OBJECTS + "/".join((collection, *key)).encode()


def place_of(stored_key: bytes) -> tuple[str, Key]:
    collection, namespace, name = stored_key[len(OBJECTS) :].decode().split("/", 2)
    return collection, (namespace, name)


def object_in(pair: Any) -> dict[str, Any]:
    obj: dict[str, Any] = msgspec.json.decode(pair.value)
    obj["metadata"]["resourceVersion"] = str(pair.mod_revision)
    return obj


def transaction(key: bytes, data: bytes | None, expected: int, write_id: bytes | None) -> Any:
    """Put the data, or delete, if the key is at the expected revision (0: absent)."""
    request = rpc.TxnRequest()
    request.compare.add(key=key, target=rpc.Compare.MOD, result=rpc.Compare.EQUAL, mod_revision=expected)
    if write_id:
        request.success.add(request_put=rpc.PutRequest(key=HEAD, value=write_id))
    if data is None:
        request.success.add(request_delete_range=rpc.DeleteRangeRequest(key=key))
    else:
        request.success.add(request_put=rpc.PutRequest(key=key, value=data))
    return request
