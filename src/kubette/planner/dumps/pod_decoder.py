"""Decodes a dump's pods into as little memory as an answer needs. The pods of a workload share nearly everything."""

from __future__ import annotations

import re
import sys
from typing import Any

import msgspec

from kubette.admission.service_accounts import VOLUME_PREFIX
from kubette.api.objects import EMPTY, Obj
from kubette.api.resources import PODS
from kubette.api.schema import named_schema
from kubette.kinds.core.pod.defaults import DEFAULTS
from kubette.planner.dumps.dump import decoded
from kubette.registry.decoding import decode
from kubette.registry.scalars import Mismatch

REMEMBERED = 4096  # a workload's pods are next to each other in a dump
_TOKEN_VOLUME = re.compile(rb'"name":"%s[a-z0-9]{5}"' % VOLUME_PREFIX.encode())
_SAME_TOKEN_VOLUME = b'"name":"%stoken"' % VOLUME_PREFIX.encode()
_COMMON_METADATA = ("labels", "annotations", "ownerReferences", "generateName", "namespace", "generation")
_ROUTINE = {"PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"}
_encode, _parse = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class PodDecoder:
    def __init__(self) -> None:
        self._specs: dict[bytes, Obj] = {}
        self._parts: dict[bytes, Obj] = {}

    def decode(self, document: Obj) -> dict[str, Any]:
        """Raises `Mismatch`."""
        spec, status = document.get("spec"), document.get("status")
        if type(spec) is not dict or type(node_name := spec.get("nodeName") or "") is not str:
            return decoded(PODS, document)
        shared = self._spec(spec)
        metadata = document["metadata"]
        common = self._decoded("metadata", {key: metadata.get(key) for key in _COMMON_METADATA})
        own = {key: value for key, value in metadata.items() if value is not None and key not in _COMMON_METADATA}
        brief = _brief(status)
        return {
            "kind": PODS.kind,
            "apiVersion": PODS.api_version,
            "metadata": {**common, **_part("metadata", own)},
            "spec": {**shared, "nodeName": sys.intern(node_name)} if node_name else shared,
            "status": self._decoded("status", brief) if brief else _part("status", status or EMPTY),
        }

    def _decoded(self, field: str, value: Obj) -> Obj:
        if (known := self._parts.get(text := _encode(value))) is None:
            if len(self._parts) >= REMEMBERED:
                self._parts.clear()
            known = self._parts[text] = _part(field, value)
        return known

    def _spec(self, spec: Obj) -> Obj:
        text = _TOKEN_VOLUME.sub(_SAME_TOKEN_VOLUME, _encode({**spec, "nodeName": None}))
        if (known := self._specs.get(text)) is None:
            if len(self._specs) >= REMEMBERED:
                self._specs.clear()
            known = self._specs[text] = decoded(PODS, {"spec": _parse(text)})["spec"]
        return known


def _part(field: str, value: Any) -> Obj:
    try:
        return decode(named_schema(PODS.schema_name).fields[field].schema, value, DEFAULTS)[0]
    except Mismatch as mismatch:
        mismatch.path.append(field)
        raise


def _brief(status: Any) -> Obj | None:
    """All that matters of a pod that just runs. None for any other, whose details do."""
    try:
        conditions = {each["type"]: each for each in status["conditions"]}
        if status["phase"] != "Running" or conditions["Ready"]["status"] != "True":
            return None
        if status.get("resize") or status.get("resourceClaimStatuses"):
            return None
        containers = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        if not conditions.keys() <= _ROUTINE or any(map(_is_notable, containers)):
            return None
    except (AttributeError, KeyError, TypeError):
        return None
    kept = {key: status.get(key) for key in ("phase", "startTime", "qosClass")}
    return {**kept, "conditions": [conditions.get("Ready", EMPTY)]}


def _is_notable(container: Obj) -> bool:
    """Restarts decide which pod a scale-down takes, and a resize how much room one holds."""
    held = container.get("resources", EMPTY).get("requests")
    return bool(container.get("restartCount")) or held != container.get("allocatedResources", held)
