"""Writes objects and lists in the form asked for. A long list goes out in chunks, with turns for others between."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence

from aiohttp import web

from kubette.api.errors import ApiError
from kubette.api.objects import Obj
from kubette.registry import tables
from kubette.registry.strategy import Strategy
from kubette.server.wire import encoding
from kubette.server.wire.exchange import Exchange
from kubette.server.wire.negotiation import PROTOBUF, YAML
from kubette.tasks import Scope

ROWS_AT_ONCE = 128
MAX_KEPT_BYTES = 8 << 20  # of a protobuf list, between measuring it and sending it
Encoder = Callable[[Obj], bytes]


def has_table(strategy: Strategy | None, subresource: str) -> bool:
    """Reviews, tokens and the like have none."""
    return (
        strategy is not None
        and bool(strategy.columns)
        and (subresource in strategy.subresources or subresource == "scale")
    )


def viewed(exchange: Exchange, strategy: Strategy, obj: Obj, *, headers: bool = True) -> Obj:
    """One object as a Table or as its metadata. A Status stays one."""
    view, version = exchange.form.view, exchange.form.version
    if not view or (obj.get("kind") == "Status" and obj.get("apiVersion") == "v1"):
        return obj
    if view == "PartialObjectMetadata":
        return tables.partial_metadata(obj, version)
    if view == "Table":
        revision = {key: value for key, value in obj["metadata"].items() if key == "resourceVersion"}
        return _table(exchange, strategy, [obj], revision, headers)
    message = f"you requested {view}, but the requested object is not a list ({obj.get('kind')})"
    raise ApiError(406, "NotAcceptable", message)


def _table(exchange: Exchange, strategy: Strategy, objects: Sequence[Obj], metadata: Obj, headers: bool = True) -> Obj:
    return tables.table(
        strategy,
        exchange.request,
        objects,
        metadata,
        exchange.scope.now(),
        version=exchange.form.version,
        headers=headers,
    )


async def respond_list(
    exchange: Exchange, strategy: Strategy, listing: Obj, cache: encoding.ItemCache
) -> web.StreamResponse:
    form, objects = exchange.form, listing["items"]
    envelope, key = _envelope(exchange, strategy, listing)
    if not objects:
        return await exchange.respond_object(200, {**envelope, key: []})

    def encoded(encode_item: Encoder) -> Iterator[bytes]:
        """For the cache's sake, a media type must always come with the same encoder."""
        if form.view or strategy.converts:
            return map(encode_item, _items(exchange, strategy, objects))
        return cache.encode(objects, form.media, encode_item)

    shown = _without_header if strategy.resource.schema_name and not form.view else _whole
    items = map(shown, _items(exchange, strategy, objects))
    if form.media == PROTOBUF:
        chunks = _protobuf_chunks(envelope, encoded)
    elif form.media == YAML:
        chunks = _computed_chunks(_yaml_pieces(envelope, key, items), exchange.scope)
    elif exchange.wants_pretty:
        chunks = _chunks(_pretty_pieces(envelope, key, items))
    else:
        chunks = _chunks(_json_pieces(envelope, key, encoded(lambda obj: b"," + encoding.encode(shown(obj)))))
    return await exchange.respond_in_chunks(200, chunks, exchange.headers(form.media))


def _envelope(exchange: Exchange, strategy: Strategy, listing: Obj) -> tuple[Obj, str]:
    """All of the answer but its long list, and that list's key."""
    view, version, metadata = exchange.form.view, exchange.form.version, listing["metadata"]
    if view == "Table":
        return {key: value for key, value in _table(exchange, strategy, [], metadata).items() if key != "rows"}, "rows"
    if view == "PartialObjectMetadataList":
        return {"kind": view, "apiVersion": f"meta.k8s.io/{version}", "metadata": metadata}, "items"
    if view:
        message = f"you requested {view}, but the requested object is a list ({listing['kind']})"
        raise ApiError(406, "NotAcceptable", message)
    envelope = {key: value for key, value in listing.items() if key != "items"}
    if not strategy.resource.schema_name:
        envelope["metadata"] = {"continue": "", **metadata}
    return envelope, "items"


def _items(exchange: Exchange, strategy: Strategy, objects: Sequence[Obj]) -> Iterator[Obj]:
    if exchange.form.view == "Table":
        for start in range(0, len(objects), ROWS_AT_ONCE):
            yield from _table(exchange, strategy, objects[start : start + ROWS_AT_ONCE], {}, headers=False)["rows"]
    elif exchange.form.view:
        yield from (tables.partial_metadata(obj, exchange.form.version) for obj in objects)
    else:
        yield from objects


def _whole(obj: Obj) -> Obj:
    return obj


def _without_header(obj: Obj) -> Obj:
    """As an item of a built-in kind's list."""
    item = dict(obj)
    item.pop("kind", None)
    item.pop("apiVersion", None)
    return item


def _json_pieces(envelope: Obj, key: str, items: Iterator[bytes]) -> Iterable[bytes]:
    """Each item starts with a comma."""
    head = b'%b,"%b":[%b' % (encoding.encode(envelope)[:-1], key.encode(), next(items)[1:])
    return itertools.chain([head], items, [b"]}\n"])


def _pretty_pieces(envelope: Obj, key: str, items: Iterable[Obj]) -> Iterator[bytes]:
    separator = b'%b,\n  "%b": [' % (encoding.pretty(encoding.encode(envelope))[:-2], key.encode())
    for item in items:
        yield separator + (b"\n" + encoding.pretty(encoding.encode(item))).replace(b"\n", b"\n    ")
        separator = b","
    yield b"\n  ]\n}"


def _yaml_pieces(envelope: Obj, key: str, items: Iterable[Obj]) -> Iterator[bytes]:
    yield encoding.to_yaml({name: value for name, value in envelope.items() if name < key}) + b"%b:\n" % key.encode()
    yield from (encoding.to_yaml([item]) for item in items)
    if after := {name: value for name, value in envelope.items() if name > key}:
        yield encoding.to_yaml(after)


async def _chunks(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for batch in encoding.batches(pieces):
        yield b"".join(batch)


async def _computed_chunks(pieces: Iterable[bytes], scope: Scope) -> AsyncIterator[bytes]:
    batches = encoding.batches(pieces)
    while batch := await scope.compute(next, batches, None):
        yield b"".join(batch)


async def _protobuf_chunks(envelope: Obj, encoded: Callable[[Encoder], Iterator[bytes]]) -> AsyncIterator[bytes]:
    """A message starts with its length, so a list that is too long to keep is encoded twice."""
    from kubette.server.wire import protobuf_replies

    api_version, kind = envelope["apiVersion"], envelope["kind"]
    write_item = protobuf_replies.message_writer(api_version, kind.removesuffix("List"))

    def encode_item(obj: Obj) -> bytes:
        return protobuf_replies.field(protobuf_replies.ITEMS, write_item(obj))

    metadata = protobuf_replies.message_writer(api_version, kind)(envelope)
    kept, size = [], len(metadata)
    async for chunk in _chunks(encoded(encode_item)):
        size += len(chunk)
        if size <= MAX_KEPT_BYTES:
            kept.append(chunk)
        await asyncio.sleep(0)
    head, tail = protobuf_replies.envelope(envelope, size)
    items = kept if size <= MAX_KEPT_BYTES else encoded(encode_item)
    async for chunk in _chunks(itertools.chain([head, metadata], items, [tail])):
        yield chunk
