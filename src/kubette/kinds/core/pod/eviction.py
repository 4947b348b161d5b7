"""Eviction: a deletion that a pod's PodDisruptionBudget must first allow."""

from __future__ import annotations

from dataclasses import replace

from kubette.api import errors
from kubette.api.client import Client
from kubette.api.objects import EMPTY, Obj, is_terminating, key_of, labels_of, name_of, with_condition, with_value
from kubette.api.pods import is_finished, is_ready
from kubette.api.requests import Reply
from kubette.api.resources import POD_DISRUPTION_BUDGETS
from kubette.api.schema import named_schema
from kubette.api.selectors import Selector
from kubette.registry.call import Call, success
from kubette.registry.reader import Reader
from kubette.registry.verbs import deletes, writes
from kubette.store import StaleWrite

MAX_DISRUPTED_PODS = 2000
_VIOLATION = "Cannot evict pod as it would violate the pod's disruption budget."
_TARGETED = {
    "type": "DisruptionTarget",
    "status": "True",
    "reason": "EvictionByEvictionAPI",
    "message": "Eviction API: evicting",
    "lastProbeTime": None,
}


async def evict(reader: Reader, loopback: Client, call: Call) -> Reply:
    options = await _delete_options(call)
    preconditions = options.get("preconditions", EMPTY)
    while True:
        pod = await call.existing()
        deletes.check_preconditions(call, pod, preconditions)
        if pdb := _pdb_to_charge(reader, call, pod):
            await _charge(reader, loopback, call, pdb)
        # If the PodDisruptionBudget is not charged, the pod must be unchanged: it may have become ready meanwhile.
        if (marked := await _mark(call, pod, preconditions, if_unchanged=pdb is None)) is not None:
            break
    await deletes.delete_object(call, {**options, "preconditions": {"uid": marked["metadata"]["uid"]}}, admit=False)
    return Reply(201, success(201))


async def _delete_options(call: Call) -> Obj:
    body = call.request.body
    older = type(body) is dict and body.get("apiVersion") == "policy/v1beta1"
    header = {"kind": "Eviction", "apiVersion": "policy/v1beta1" if older else "policy/v1"}
    draft = call.body_as(named_schema("io.k8s.api.policy.v1.Eviction"), header)
    writes.place_in_request(call, draft)
    if name_of(draft) != call.request.name:
        raise errors.bad_request("name in URL does not match name in Eviction object")
    options: Obj = draft.get("deleteOptions", EMPTY)
    deletes.check_options(options)
    call.dry_run = call.dry_run or "dryRun" in options
    await call.admit({**draft, "apiVersion": "policy/v1"})
    return options


def _pdb_to_charge(reader: Reader, call: Call, pod: Obj) -> Obj | None:
    if is_finished(pod) or is_terminating(pod) or pod["status"].get("phase") == "Pending":
        return None
    candidates = reader.in_namespace(POD_DISRUPTION_BUDGETS.qualified_name, call.request.namespace)
    pdbs = [
        each for each in candidates.values() if Selector.from_spec(each["spec"].get("selector")).matches(labels_of(pod))
    ]
    if len(pdbs) > 1:
        raise errors.unclassified(
            "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
        )
    if not pdbs or is_ready(pod):
        return pdbs[0] if pdbs else None
    spec, status = pdbs[0]["spec"], pdbs[0]["status"]
    intact = status["currentHealthy"] >= status["desiredHealthy"] > 0
    return None if intact or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow" else pdbs[0]


async def _charge(reader: Reader, loopback: Client, call: Call, pdb: Obj) -> None:
    """Takes one disruption from the PodDisruptionBudget. Of evictions that race for the last one, only one wins."""
    while True:
        _check_allowance(pdb)
        if call.dry_run:
            return
        status, now = dict(pdb["status"]), call.now()
        status["disruptionsAllowed"] -= 1
        status["disruptedPods"] = {**status.get("disruptedPods", EMPTY), call.request.name: now}
        if not status["disruptionsAllowed"]:
            spent = {"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": ""}
            observed = {"observedGeneration": status["observedGeneration"]}
            status["conditions"] = with_condition(status.get("conditions"), spent | observed, now)
        try:
            await loopback.update(POD_DISRUPTION_BUDGETS, {**pdb, "status": status}, subresource="status")
            return
        except errors.Conflict:
            namespace, name = key_of(pdb)
            latest = await reader.latest(POD_DISRUPTION_BUDGETS.qualified_name, namespace, name)
            if latest is None:
                raise errors.not_found(POD_DISRUPTION_BUDGETS, name) from None
            pdb = latest


def _check_allowance(pdb: Obj) -> None:
    name, status = name_of(pdb), pdb["status"]
    if status.get("observedGeneration", 0) < pdb["metadata"].get("generation", 0):
        raise _refusal(f"{name} is still being processed by the server.", retry_after=10)
    if len(status.get("disruptedPods", ())) > MAX_DISRUPTED_PODS:
        why = "DisruptedPods map too big - too many evictions not confirmed by PDB controller"
        raise errors.forbidden(replace(POD_DISRUPTION_BUDGETS, plural="poddisruptionbudget"), name, why)
    if status["disruptionsAllowed"] <= 0:
        raise _refusal(
            f"{name} needs {status['desiredHealthy']} healthy pods and has {status['currentHealthy']} currently"
        )


def _refusal(detail: str, retry_after: int = 0) -> errors.ApiError:
    cause = {"reason": "DisruptionBudget", "message": f"The disruption budget {detail}"}
    return errors.too_many_requests(_VIOLATION, retry_after, [cause])


async def _mark(call: Call, judged: Obj, preconditions: Obj, *, if_unchanged: bool) -> Obj | None:
    """Adds the DisruptionTarget condition. With `if_unchanged`, returns None if the pod has changed since."""

    def targeted(pod: Obj) -> Obj:
        deletes.check_preconditions(call, pod, preconditions)
        conditions = with_condition(pod["status"].get("conditions"), _TARGETED, call.now())
        return with_value(pod, ("status", "conditions"), conditions)

    if not if_unchanged:
        return await call.rewrite(targeted)
    try:
        return judged if (marked := targeted(judged)) == judged else await call.write(marked, judged)
    except StaleWrite:
        return None
