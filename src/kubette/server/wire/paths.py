"""From a method and a URL to the `Request` that they stand for."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote

from kubette.api import errors, selectors
from kubette.api.errors import quote
from kubette.api.objects import EMPTY
from kubette.api.requests import Request
from kubette.api.times import parse_duration
from kubette.registry.call import is_true

MAX_REQUEST_SECONDS = 60
_VERBS = {"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


def parse_target(method: str, target: str) -> tuple[Request, list[str]]:
    """The request, and the segments of the path that follow its subresource."""
    path, _, query = target.partition("?")
    if "%" in path or not path.isascii():
        path = unquote(_valid_text(path))
    options = _options(query) if query else EMPTY
    parts = path.strip("/").split("/")
    if parts[0] == "api" and len(parts) > 2:
        group, version, parts = "", parts[1], parts[2:]
    elif parts[0] == "apis" and len(parts) > 3 and parts[1]:
        group, version, parts = parts[1], parts[2], parts[3:]
    else:
        return Request(method.lower(), options=options, path=path), []
    verb, namespace = _VERBS.get(method, ""), ""
    if parts[0] == "watch" and len(parts) > 1 and verb == "get":
        verb, parts = "watch", parts[1:]
    if parts[0] == "namespaces" and len(parts) > 2 and (group or parts[2] not in ("status", "finalize")):
        namespace, parts = parts[1], parts[2:]
    plural, name, subresource, *rest = parts if len(parts) > 2 else (*parts, "", "")[:3]
    if not plural:
        return Request(method.lower(), options=options, path=path), []
    if len(parts) == 1:
        if verb == "delete":
            verb = "deletecollection"
        elif verb == "get":
            verb = "watch" if is_true(options.get("watch")) else "list"
        if "fieldSelector" in options and verb in ("list", "watch"):
            name = _selected_name(options["fieldSelector"])
    return Request(verb, group, version, plural, namespace, name, subresource, options=options, path=path), rest


def check_target(request: Request) -> None:
    """Raises a 400 for what no verb accepts."""
    for what, text in (("Name", request.name), ("Namespace", request.namespace)):
        if "%" in text or text in (".", ".."):
            why = "contain '%'" if "%" in text else f"be '{text}'"
            raise errors.bad_request(f"{what} parameter invalid: {quote(text)}: may not {why}")


def timeout_of(request: Request) -> float:
    """How many seconds a request that is not long-running may take."""
    if not (text := request.options.get("timeout")):
        return MAX_REQUEST_SECONDS
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise errors.bad_request(f"invalid timeout specified in the request URL - {error}") from None
    return seconds if 0 < seconds < MAX_REQUEST_SECONDS else MAX_REQUEST_SECONDS


def _valid_text(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


@functools.lru_cache(maxsize=256)
def _options(query: str) -> Mapping[str, str]:
    """The first of repeated values counts."""
    return dict(reversed(parse_qsl(_valid_text(query), keep_blank_values=True)))


def _selected_name(field_selector: str) -> str:
    """A list or watch of one name is authorized as that name, so that resourceNames can grant it."""
    try:
        terms = selectors.parse_fields(field_selector)
    except ValueError:
        return ""
    name = next((term.value for term in terms if term.field == "metadata.name" and term.equal), "")
    return "" if "/" in name or "%" in name or name in (".", "..") else name
