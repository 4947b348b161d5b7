"""Writes objects and lists in the form asked for. A long list goes out in chunks, with turns for others between."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import Callable, Iterator, Sequence

from aiohttp import web

from kubette.api.objects import Obj
from kubette.registry import tables
from kubette.registry.strategy import Strategy
from kubette.server.wire import encoding
from kubette.server.wire.exchange import Exchange, mark_gzipped
from kubette.server.wire.negotiation import YAML, not_acceptable

CHUNK_ITEMS = 128
MAX_CACHED_LIST = 30_000  # a longer one would only push its own beginning out of the cache
Convert = Callable[[Sequence[Obj]], Sequence[Obj]]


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
    raise not_acceptable(f"you requested {view}, but the requested object is not a list ({obj.get('kind')})")


def _table(exchange: Exchange, strategy: Strategy, objects: Sequence[Obj], metadata: Obj, headers: bool = True) -> Obj:
    return tables.table(
        strategy, exchange.request, objects, metadata, exchange.now(), version=exchange.form.version, headers=headers
    )


async def respond_list(
    exchange: Exchange, strategy: Strategy, listing: Obj, cache: encoding.ItemCache
) -> web.StreamResponse:
    items = listing["items"]
    envelope, key, convert = _plan(exchange, strategy, listing)
    chunks = (items[start : start + CHUNK_ITEMS] for start in range(0, len(items), CHUNK_ITEMS))
    if not items:
        return exchange.respond_object(200, {**envelope, key: []})
    if exchange.form.media == YAML:
        pieces = _yaml_pieces(envelope, key, map(convert, chunks))
    elif exchange.wants_pretty:
        pieces = _pretty_pieces(envelope, key, map(convert, chunks))
    elif exchange.form.view or strategy.converts or len(items) > MAX_CACHED_LIST:
        pieces = _json_pieces(envelope, key, ([encoding.encode(convert(chunk))[1:-1]] for chunk in chunks))
    else:
        headers = _is_custom(strategy)
        pieces = _json_pieces(envelope, key, (cache.encode(chunk, headers=headers) for chunk in chunks))
    if len(items) <= CHUNK_ITEMS:
        return exchange.respond(200, b"".join(pieces), exchange.headers(exchange.form.media))
    return await _stream(exchange, pieces)


def _is_custom(strategy: Strategy) -> bool:
    return not strategy.resource.schema_name


def _plan(exchange: Exchange, strategy: Strategy, listing: Obj) -> tuple[Obj, str, Convert]:
    """All of the answer but its long list, that list's key, and what turns objects into its items."""
    view, version, metadata = exchange.form.view, exchange.form.version, listing["metadata"]
    if view == "Table":
        envelope = {key: value for key, value in _table(exchange, strategy, [], metadata).items() if key != "rows"}
        return envelope, "rows", lambda objects: _table(exchange, strategy, objects, metadata)["rows"]
    if view == "PartialObjectMetadataList":
        envelope = {"kind": view, "apiVersion": f"meta.k8s.io/{version}", "metadata": metadata}
        return envelope, "items", lambda objects: [tables.partial_metadata(obj, version) for obj in objects]
    if view:
        raise not_acceptable(f"you requested {view}, but the requested object is a list ({listing['kind']})")
    envelope = {key: value for key, value in listing.items() if key != "items"}
    if _is_custom(strategy):
        return {**envelope, "metadata": {"continue": "", **metadata}}, "items", lambda objects: objects
    return envelope, "items", lambda objects: [encoding.without_header(obj) for obj in objects]


def _json_pieces(envelope: Obj, key: str, chunks: Iterator[list[bytes]]) -> Iterator[bytes]:
    yield b'%b,"%b":[%b' % (encoding.encode(envelope)[:-1], key.encode(), b",".join(next(chunks)))
    for chunk in chunks:
        yield b",".join((b"", *chunk))
    yield b"]}\n"


def _pretty_pieces(envelope: Obj, key: str, chunks: Iterator[Sequence[Obj]]) -> Iterator[bytes]:
    separator = b'%b,\n  "%b": [' % (encoding.pretty(encoding.encode(envelope))[:-2], key.encode())
    for chunk in chunks:
        yield separator + encoding.pretty(encoding.encode(chunk))[1:-2].replace(b"\n", b"\n  ")
        separator = b","
    yield b"\n  ]\n}"


def _yaml_pieces(envelope: Obj, key: str, chunks: Iterator[Sequence[Obj]]) -> Iterator[bytes]:
    yield encoding.to_yaml({name: value for name, value in envelope.items() if name < key}) + b"%b:\n" % key.encode()
    yield from map(encoding.to_yaml, chunks)
    if after := {name: value for name, value in envelope.items() if name > key}:
        yield encoding.to_yaml(after)


async def _stream(exchange: Exchange, pieces: Iterator[bytes]) -> web.StreamResponse:
    headers = exchange.headers(exchange.form.media)
    compressor = zlib.compressobj(1, wbits=31) if exchange.accepts_gzip else None
    if compressor:
        mark_gzipped(headers)
    await exchange.start(response := web.StreamResponse(headers=headers))
    for piece in pieces:
        await response.write(compressor.compress(piece) if compressor else piece)
        await asyncio.sleep(0)
    await response.write_eof(compressor.flush() if compressor else b"")
    return response
