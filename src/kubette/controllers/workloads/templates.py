"""Tells pod templates apart by content, so that history written by another cluster is recognised as it is."""

from __future__ import annotations

import re
import zlib
from typing import Any

import msgspec

from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj
from kubette.tasks.randomness import SUFFIX_ALPHABET

HASH_LABEL = "pod-template-hash"
# Stored history may predate a default. Leaving a field out, or at this value, is the same template.
_POD_DEFAULTS: Obj = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER_DEFAULTS: Obj = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_METADATA_DEFAULTS: Obj = {"labels": {}, "annotations": {}}
# Before 1.34 every nested metadata, such as an ephemeral volume's, had this.
_NO_CREATION_TIME = re.compile(rb',"creationTimestamp":null|"creationTimestamp":null,?')
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def same_template(one: Obj, other: Obj) -> bool:
    return _content(one) == _content(other)


def template_hash(template: Obj, collisions: int) -> str:
    """Shaped like upstream's hashes, with other values."""
    number = zlib.crc32(_content(template) + b"%d" % collisions)
    return "".join(SUFFIX_ALPHABET[ord(digit) % len(SUFFIX_ALPHABET)] for digit in str(number))


def with_sorted_keys(value: Obj) -> Any:
    return msgspec.json.decode(_encode_sorted(value))


@by_identity
def _content(template: Obj) -> bytes:
    metadata = dict(template.get("metadata") or EMPTY)
    metadata["labels"] = {key: value for key, value in (metadata.get("labels") or EMPTY).items() if key != HASH_LABEL}
    spec = _without(template.get("spec") or EMPTY, _POD_DEFAULTS)
    if account := spec.pop("serviceAccount", None):
        spec.setdefault("serviceAccountName", account)
    for key in ("containers", "initContainers"):
        spec[key] = [_without(container, _CONTAINER_DEFAULTS) for container in spec.get(key, ())]
    return _NO_CREATION_TIME.sub(b"", _encode_sorted([_without(metadata, _METADATA_DEFAULTS), spec]))


def _without(fields: Obj, defaults: Obj) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None and value != defaults.get(key)}
