"""Which of the forms in an Accept header to answer in."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from kubette.api.errors import ApiError

JSON = "application/json"
YAML = "application/yaml"
PROTOBUF = "application/vnd.kubernetes.protobuf"
_VIEWS = ("Table", "PartialObjectMetadata", "PartialObjectMetadataList")
_MEDIA = {JSON: JSON, "application/*": JSON, "*/*": JSON, "*": JSON, YAML: YAML, PROTOBUF: PROTOBUF}


class Form(NamedTuple):
    media: str = JSON
    view: str = ""  # the kind to convert to, such as Table
    version: str = ""  # of that kind


PLAIN = Form()


class Offer(NamedTuple):
    media: str
    parameters: Mapping[str, str]


@functools.lru_cache(maxsize=128)
def offers(accept: str) -> tuple[Offer, ...]:
    """The most wanted first."""
    parsed = []
    for clause in (accept or "*/*").split(","):
        media, *pairs = clause.split(";")
        parameters = {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}
        parsed.append(Offer(media.strip().lower(), parameters))
    return tuple(sorted(parsed, key=lambda offer: (-_quality(offer), offer.media.count("*"))))


def _quality(offer: Offer) -> float:
    try:
        return float(offer.parameters.get("q", 1))
    except ValueError:
        return 0


@functools.lru_cache(maxsize=128)
def choose_form(accept: str, tables: bool = True, protobuf: bool = True) -> Form | None:
    """None if nothing on offer can be served. Even an object that has no protobuf form has one for its metadata."""
    for media, parameters in offers(accept):
        if media not in _MEDIA or parameters.get("stream", "watch") != "watch":
            continue
        view, group, version = (parameters.get(key, "") for key in ("as", "g", "v"))
        if not (view or group or version):
            if protobuf or media != PROTOBUF:
                return Form(_MEDIA[media])
        elif view == "Table" and (media == PROTOBUF or not tables):
            continue
        elif view in _VIEWS and group == "meta.k8s.io" and version in ("v1", "v1beta1"):
            return Form(_MEDIA[media], view, version)
    return None


def not_acceptable(*accepted: str) -> ApiError:
    listed = ", ".join(accepted or (JSON, YAML, PROTOBUF))
    return ApiError(406, "NotAcceptable", f"only the following media types are accepted: {listed}")
