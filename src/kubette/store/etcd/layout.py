"""The stored format on etcd.

Each write is one transaction that sets HEAD to a random id, and then puts or deletes one object. So HEAD's revision
is that of the last write, whatever else shares the etcd, and a writer can recognise its own write in the watch.
A write also requires that FENCE has not been set since the revision that its server had seen. Setting FENCE therefore
decides every write that is still on its way: it has either been stored, or never will be.

An etcd that is over its quota refuses any transaction with a put, so there a deletion leaves HEAD as it is. After
HEAD's revision the log can therefore hold only deletions, and a count of the objects shows whether it does.
"""

from __future__ import annotations

from typing import Any

import msgspec
from aetcd import rpc

from kubette.api.objects import Key

FORMAT_VERSION = 1
FORMAT = b"/kubette/format"
LOG, LOG_END = b"/kubette/log/", b"/kubette/log0"
HEAD, FENCE = LOG + b"head", LOG + b"fence"
OBJECTS = LOG + b"objects/"  # then collection/namespace/name; the value is JSON with no resourceVersion
OBJECTS_END = LOG + b"objects0"


def key_for(collection: str, key: Key) -> bytes:
    return OBJECTS + "/".join((collection, *key)).encode()


def place_of(stored_key: bytes) -> tuple[str, Key]:
    collection, namespace, name = stored_key[len(OBJECTS) :].decode().split("/", 2)
    return collection, (namespace, name)


def object_in(pair: Any) -> dict[str, Any]:
    obj: dict[str, Any] = msgspec.json.decode(pair.value)
    obj["metadata"]["resourceVersion"] = str(pair.mod_revision)
    return obj


def write(key: bytes, data: bytes | None, expected: int, write_id: bytes, seen: int) -> Any:
    """Put the data, or delete, if the key is at the expected revision (0: absent)."""
    request = _if_at(key, expected)
    request.compare.add(key=FENCE, target=rpc.Compare.MOD, result=rpc.Compare.LESS, mod_revision=seen + 1)
    request.success.add(request_put=rpc.PutRequest(key=HEAD, value=write_id))
    if data is None:
        request.success.add(request_delete_range=rpc.DeleteRangeRequest(key=key))
    else:
        request.success.add(request_put=rpc.PutRequest(key=key, value=data))
    return request


def delete_only(key: bytes, expected: int) -> Any:
    request = _if_at(key, expected)
    request.success.add(request_delete_range=rpc.DeleteRangeRequest(key=key))
    return request


def trial_write() -> Any:
    """Changes nothing, since no key has a negative revision, but a full etcd refuses it."""
    request = _if_at(HEAD, -1)
    request.success.add(request_put=rpc.PutRequest(key=HEAD))
    return request


def fence() -> Any:
    return rpc.TxnRequest(success=[rpc.RequestOp(request_put=rpc.PutRequest(key=key)) for key in (HEAD, FENCE)])


def stamp(value: bytes, *, unless_present: bytes) -> Any:
    """Set FORMAT."""
    request = _if_at(unless_present, 0)
    request.success.add(request_put=rpc.PutRequest(key=FORMAT, value=value))
    return request


def _if_at(key: bytes, revision: int) -> Any:
    request = rpc.TxnRequest()
    request.compare.add(key=key, target=rpc.Compare.MOD, result=rpc.Compare.EQUAL, mod_revision=revision)
    return request
