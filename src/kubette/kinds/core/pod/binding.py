"""Binding: the one way in which a pod gets its node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj, annotations_of, is_terminating, with_condition, with_metadata
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.api.resources import PODS
from kubette.api.schema import named_schema
from kubette.registry.call import Call, success
from kubette.registry.strategy import Strategy
from kubette.registry.verbs import deletes, writes

_HEADER = {"kind": "Binding", "apiVersion": "v1"}
_SCHEDULED = {"type": "PodScheduled", "status": "True", "lastProbeTime": None}
_SUBRESOURCE = replace(PODS, plural="pods/binding")


class BindingStrategy(Strategy):
    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.handlers["create", ""] = bind


async def bind(call: Call) -> Reply:
    """Serves both pods/binding and the older bindings resource."""
    draft = call.body_as(named_schema("io.k8s.api.core.v1.Binding"), _HEADER)
    writes.place_in_request(call, draft)
    name = draft["metadata"].get("name", "")
    if call.request.subresource and name != call.request.name:
        raise errors.bad_request("name in URL does not match name in Binding object")
    _check_target(draft["target"])
    binding = await call.admit(draft)
    if not call.request.subresource:
        if not name:
            raise errors.bad_request("Name parameter required.")
        call = call.redirected(Strategy(PODS), name=name)
    await call.rewrite(lambda pod: _bound(call, pod, binding))
    return Reply(201, success(201))


def _check_target(target: Obj) -> None:
    problems = []
    if target.get("kind", "Node") != "Node":
        problems.append(FieldError.not_supported("target.kind", target["kind"], ("Node", "<empty>")))
    if "name" not in target:
        problems.append(FieldError.required("target.name"))
    if problems:
        text = ", ".join(f"{problem.field}: {problem.message}" for problem in problems)
        raise errors.unclassified(text if len(problems) == 1 else f"[{text}]")


def _bound(call: Call, pod: Obj, binding: Obj) -> Obj:
    deletes.check_preconditions(call, pod, binding["metadata"])
    spec, status, name = pod["spec"], pod["status"], call.request.name
    if is_terminating(pod):
        raise errors.conflict(_SUBRESOURCE, name, f"pod {name} is being deleted, cannot be assigned to a host")
    if "nodeName" in spec:
        raise errors.conflict(_SUBRESOURCE, name, f"pod {name} is already assigned to node {quote(spec['nodeName'])}")
    if "schedulingGates" in spec:
        raise errors.conflict(_SUBRESOURCE, name, f"pod {name} has non-empty .spec.schedulingGates")
    if added := annotations_of(binding):
        pod = with_metadata(pod, annotations={**annotations_of(pod), **added})
    return {
        **pod,
        "spec": {**spec, "nodeName": binding["target"]["name"]},
        "status": {**status, "conditions": with_condition(status.get("conditions"), _SCHEDULED, call.now())},
    }
