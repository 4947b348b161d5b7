"""Decodes a dump's pods into as little memory as an answer needs. The pods of a workload share nearly everything."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from kubette.api.objects import EMPTY, Obj
from kubette.api.resources import PODS
from kubette.planner.dump import decoded
from kubette.registry.admission.service_accounts import VOLUME_PREFIX

REMEMBERED = 4096  # a workload's pods are next to each other in a dump
_TOKEN_VOLUME = re.compile(rb'"name":"%s[a-z0-9]{5}"' % VOLUME_PREFIX.encode())
_SAME_TOKEN_VOLUME = b'"name":"%stoken"' % VOLUME_PREFIX.encode()
_ROUTINE = {"PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"}
_encode, _parse = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class PodDecoder:
    def __init__(self) -> None:
        self._specs: dict[bytes, Obj] = {}
        self._parts: dict[bytes, Any] = {}

    def decode(self, document: Obj) -> dict[str, Any]:
        """Raises `Mismatch`."""
        spec, status = document.get("spec"), document.get("status")
        if type(spec) is not dict or type(node_name := spec.get("nodeName") or "") is not str:
            return decoded(PODS, document)
        shared = self._spec(spec)
        pod = decoded(PODS, {"metadata": document["metadata"], "status": _brief(status) or status})
        pod["spec"] = {**shared, "nodeName": node_name} if node_name else shared
        metadata = pod["metadata"]
        for field in ("labels", "annotations", "ownerReferences", "generateName", "namespace"):
            if field in metadata:
                metadata[field] = self._parts.setdefault(_encode(metadata[field]), metadata[field])
        return pod

    def _spec(self, spec: Obj) -> Obj:
        text = _TOKEN_VOLUME.sub(_SAME_TOKEN_VOLUME, _encode({**spec, "nodeName": None}))
        if (known := self._specs.get(text)) is None:
            if len(self._specs) >= REMEMBERED:
                self._specs.clear()
                self._parts.clear()
            known = self._specs[text] = decoded(PODS, {"spec": _parse(text)})["spec"]
        return known


def _brief(status: Any) -> Obj | None:
    """All that matters of a pod that just runs. None for any other, whose details do."""
    try:
        conditions = {each["type"]: each for each in status["conditions"]}
        if status["phase"] != "Running" or conditions["Ready"]["status"] != "True" or status.get("resize"):
            return None
        containers = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        if not conditions.keys() <= _ROUTINE or any(each.get("restartCount") for each in containers):
            return None
    except (AttributeError, KeyError, TypeError):
        return None
    kept = {key: status.get(key) for key in ("phase", "startTime", "qosClass")}
    return {**kept, "conditions": [conditions.get("Ready", EMPTY)]}
