"""Reads a request's body, within the limit, and parses it by its Content-Type."""

from __future__ import annotations

import contextlib
from typing import Any

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from kubette.api import errors
from kubette.api.requests import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, Duplicate
from kubette.fieldmanager.go_values import go_syntax_error
from kubette.formats.json_text import parse_json
from kubette.server.wire.encoding import encode
from kubette.server.wire.exchange import Exchange
from kubette.server.wire.negotiation import JSON, PROTOBUF, YAML
from kubette.streaming.directions import read_limited
from kubette.streaming.upgrades import Hangup

MAX_BODY_BYTES = 3 << 20
MAX_DUPLICATES = 100  # upstream reports no more
MAX_PARSED_ON_LOOP = 32 << 10  # bytes; this much dense YAML takes some 50 ms
_JSON_PATCHES = (JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH)


def expected_size(exchange: Exchange) -> int:
    """The most that reading the body can come to."""
    http = exchange.http
    return min(http.content_length or MAX_BODY_BYTES, MAX_BODY_BYTES) if http.body_exists else 0


async def read_body(exchange: Exchange) -> bytes:
    """Raises a 413 past the limit, without holding more than that."""
    content = exchange.http.content
    if content.is_eof():
        data = content.read_nowait()
    elif (exchange.http.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large()
    else:
        try:
            data = await read_limited(exchange.body(), MAX_BODY_BYTES)
        except (OSError, web.RequestPayloadError, HttpProcessingError):
            raise Hangup from None
    if len(data) > MAX_BODY_BYTES:
        raise _too_large()
    return data


def _too_large() -> errors.ApiError:
    return errors.too_large(f"limit is {MAX_BODY_BYTES}")


def parse_body(exchange: Exchange, data: bytes) -> None:
    """Fills in the request's body, patch type and duplicate fields."""
    request = exchange.request
    media = exchange.http.headers.get(hdrs.CONTENT_TYPE, "")
    if media != JSON:
        media = media.partition(";")[0].strip().lower()
    duplicates: list[Duplicate] = []
    if request.verb == "patch":
        request.patch_type = media
        request.body = _patch(media, data, duplicates)
    elif data or request.verb in ("create", "update"):
        try:
            request.body = _object(media or JSON, data, duplicates)
        except ValueError as error:
            raise errors.bad_request(f"the object provided is unrecognized: {go_syntax_error(error)}") from None
    request.duplicate_fields, request.is_yaml = duplicates[:MAX_DUPLICATES], media in (YAML, APPLY_PATCH)
    request.body_bytes = len(encode(request.body)) if request.is_yaml else len(data)  # YAML's aliases expand


def _object(media: str, data: bytes, duplicates: list[Duplicate]) -> Any:
    if media == JSON:
        return parse_json(data, duplicates)
    if media == PROTOBUF:
        from kubette.server.wire import protobuf

        return protobuf.decode(data)
    if media == YAML:
        return _yaml(data, duplicates)
    raise errors.unsupported_media_type((JSON, YAML, PROTOBUF))


def _patch(media: str, data: bytes, duplicates: list[Duplicate]) -> Any:
    if media != APPLY_PATCH and media not in _JSON_PATCHES:
        raise errors.unsupported_media_type((*_JSON_PATCHES, APPLY_PATCH))
    try:
        return _yaml(data, duplicates) if media == APPLY_PATCH else parse_json(data, duplicates)
    except ValueError as error:
        if media == APPLY_PATCH:
            raise errors.bad_request(f"error decoding YAML: {error}") from None
        why = go_syntax_error(error)
        raise errors.bad_request(why if media == STRATEGIC_PATCH else f"error decoding patch: {why}") from None


def _yaml(data: bytes, duplicates: list[Duplicate]) -> Any:
    if data.startswith(b"{"):  # most clients send JSON, which parses far faster as such
        with contextlib.suppress(ValueError):
            value = parse_json(data, duplicates)
            if not duplicates:  # which are reported by their lines
                return value
        duplicates.clear()
    from kubette.formats.yaml_text import parse_yaml

    return parse_yaml(data, duplicates)
