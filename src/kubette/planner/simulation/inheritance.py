"""Makes a new pod like the pod that it replaces.

Webhooks are not called in a plan. But what they did to a workload's running pods, such as a sidecar, a node selector or
the requests of a VerticalPodAutoscaler, they would do to its next pod too. So while a workload's template is unchanged,
its new pods take those fields from a running one.
"""

from __future__ import annotations

from collections import defaultdict, deque
from functools import cached_property

from kubette.api.objects import (
    Obj,
    controller_of,
    dig,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
)
from kubette.api.pods import is_active, node_name_of
from kubette.api.requests import Reply, Request
from kubette.api.resources import PODS
from kubette.controllers.workloads.daemon_plan import target_node
from kubette.controllers.workloads.history import REVISION_LABEL, same_template
from kubette.planner.dumps.dump import Dump, template_of, workload_resource
from kubette.registry.registry import Dispatch, Registry
from kubette.store import Change

_TAKEN_WHOLE = ("affinity", "topologySpreadConstraints", "priorityClassName", "runtimeClassName", "resourceClaims")
_SIZED = ("containers", "initContainers", "resources")
_LASTING_FAILURES = ("CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "CreateContainerConfigError")


class Inheritance:
    """An interceptor, which stands where the mutating webhooks would."""

    def __init__(self, dump: Dump, registry: Registry) -> None:
        self._dump, self._cache = dump, registry.store.cache
        self._departed: defaultdict[str, deque[Obj]] = defaultdict(deque)  # not replaced yet, by their controller's UID
        self._specs: dict[tuple[int, ...], tuple[Obj, Obj, Obj]] = {}  # holds its inputs, whose ids are in its keys
        self.failing: dict[str, str] = {}  # by UID: why the pod will fail to become ready, as the one before it did
        self._cache.observe("pods", self._changed)
        registry.interceptors.append(self)

    def _changed(self, change: Change) -> None:
        old, leaves = change.previous, change.type == "DELETED" or is_terminating(change.object)
        if leaves and old and is_active(old) and (owner := controller_of(old)):
            self._departed[owner["uid"]].append(old)

    @cached_property
    def _dumped(self) -> dict[str, Obj]:
        """The youngest pod of each controller, by the controller's UID."""
        found: dict[str, Obj] = {}
        for pod in self._dump[PODS].values():
            if (owner := controller_of(pod)) and is_active(pod):
                other = found.get(owner["uid"])
                if other is None or pod["metadata"]["creationTimestamp"] > other["metadata"]["creationTimestamp"]:
                    found[owner["uid"]] = pod
        return found

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if request.verb != "create" or request.plural != "pods" or request.subresource:
            return await proceed(request)
        draft = request.body
        reference = controller_of(draft)
        if reference is None or (owner := self._dump.controller(draft)) is None:
            return await proceed(request)
        before = self._predecessor(draft, reference)
        model = before or self._dumped.get(reference["uid"])
        if model is None or not self._has_same_template(owner, model, draft):
            return await proceed(request)
        labelled = with_metadata(draft, labels={**labels_of(model), **labels_of(draft)})
        request.body = {**labelled, "spec": self._spec(draft["spec"], model["spec"], reference["kind"])}
        try:
            reply = await proceed(request)
        except BaseException:
            if before:  # the next try replaces it
                self._departed[reference["uid"]].appendleft(before)
            raise
        if before and (why := self.failing.get(uid_of(before)) or _lasting_failure(before)):
            self.failing[uid_of(reply.body)] = why
        return reply

    def _predecessor(self, draft: Obj, reference: Obj) -> Obj | None:
        departed = self._departed[reference["uid"]]
        for index, pod in enumerate(departed):
            if reference["kind"] == "StatefulSet" and key_of(pod) != key_of(draft):
                continue
            if reference["kind"] == "DaemonSet" and node_name_of(pod) != target_node(draft):  # type: ignore[arg-type]
                continue
            del departed[index]
            return pod
        return None

    def _has_same_template(self, dumped_owner: Obj, model: Obj, draft: Obj) -> bool:
        if REVISION_LABEL in labels_of(draft):
            return labels_of(model).get(REVISION_LABEL) == labels_of(draft)[REVISION_LABEL]
        resource = workload_resource(dumped_owner)
        owner = self._cache.get(resource.qualified_name, *key_of(dumped_owner)) if resource else None
        return owner is not None and same_template(template_of(owner), template_of(dumped_owner))

    def _spec(self, given: Obj, model: Obj, kind: str) -> Obj:
        """Replicas share one value, which lets admission and the scheduler remember their results."""
        key = id(given), *(id(model.get(field)) for field in (*_SIZED, *_TAKEN_WHOLE, "nodeSelector", "tolerations"))
        if key not in self._specs:
            self._specs[key] = given, model, _inherited(given, model, kind)
        return self._specs[key][2]


def _inherited(given: Obj, model: Obj, kind: str) -> Obj:
    # A pod that was written by hand may say less than its template.
    is_sized = "resources" in model or any(dig(each, "resources", "requests") for each in model["containers"])
    fields = (*_TAKEN_WHOLE, *(_SIZED if is_sized else ()))
    spec = {**given, **{field: model[field] for field in fields if field in model}}
    if kind == "DaemonSet":  # its affinity names its node
        spec["affinity"] = given.get("affinity")
    if model["schedulerName"] != "default-scheduler":
        spec["schedulerName"] = model["schedulerName"]
    if "nodeSelector" in model:
        spec["nodeSelector"] = {**given.get("nodeSelector", {}), **model["nodeSelector"]}
    if tolerations := model.get("tolerations"):
        spec["tolerations"] = [
            *tolerations,
            *(each for each in given.get("tolerations", ()) if each not in tolerations),
        ]
    named = {volume["name"] for volume in given.get("volumes", ())}
    if more := [volume for volume in model.get("volumes", ()) if volume["name"] not in named]:
        spec["volumes"] = [*given.get("volumes", ()), *more]
    return spec


def _lasting_failure(pod: Obj) -> str:
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    reasons = (dig(each, "state", "waiting", "reason") for each in statuses)
    reason = next((each for each in reasons if each in _LASTING_FAILURES), None)
    return f"it is taken to fail as {namespace_of(pod)}/{name_of(pod)} did ({reason})" if reason else ""
