"""Node: a kubelet registers it with its status, so a create keeps the status."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import (
    EMPTY,
    Obj,
    annotations_of,
    condition_of,
    dig,
    labels_of,
    name_of,
    with_value,
)
from kubette.api.schema import named_schema
from kubette.kinds import addresses
from kubette.kinds.core import avoid_pods
from kubette.kinds.printing import age_of
from kubette.registry import checks, decoding
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Cells, Context, Draft, Strategy

_ROLE_PREFIX = "node-role.kubernetes.io/"
_TAINTS_ANNOTATION = "scheduler.alpha.kubernetes.io/taints"
DEFAULTS = Defaults()


@DEFAULTS.of("core.v1.NodeSpec")
def _default_node_spec(spec: dict[str, Any]) -> None:
    # podCIDR repeats the first of podCIDRs. If they disagree, an old client has changed podCIDR, so that wins.
    first = spec.get("podCIDRs", ("",))[0]
    if spec.get("podCIDR", first) != first:
        spec["podCIDRs"] = [spec["podCIDR"]]
    elif first:
        spec["podCIDR"] = first


@DEFAULTS.of("core.v1.NodeStatus")
def _default_node_status(status: dict[str, Any]) -> None:
    if "capacity" in status:
        status.setdefault("allocatable", status["capacity"])


class NodeStrategy(Strategy):
    keeps_status_on_create = True
    selectable_fields = {"spec.unschedulable": lambda node: "true" if node["spec"].get("unschedulable") else "false"}
    defaults = DEFAULTS

    def prepare_create(self, context: Context, obj: Draft) -> None:
        _drop_dynamic_config(obj, "spec", "configSource")
        _drop_dynamic_config(obj, "status", "config")

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        _drop_dynamic_config(obj, "spec", "configSource")

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]
        _drop_dynamic_config(obj, "status", "config")

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        yield from _validate_taints(spec.get("taints", ()), "metadata.taints")  # upstream's path
        if text := annotations_of(obj).get(_TAINTS_ANNOTATION):
            yield from _validate_annotated_taints(text)
        if text := annotations_of(obj).get(avoid_pods.ANNOTATION):
            yield from avoid_pods.validate(text)
        yield from _validate_pod_cidrs(spec.get("podCIDRs", ()))
        if old is None:
            yield from _validate_amounts(obj["status"], EMPTY)
            if (swap := dig(obj["status"], "nodeInfo", "swap", "capacity")) is not None and swap <= 0:
                # Upstream reports this under the metadata too.
                yield FieldError.invalid("metadata.nodeSwapStatus.capacity", swap, "must be greater than zero")
            return
        for key, name in (("podCIDRs", "podCIDR"), ("providerID", "providerID")):
            if key in old["spec"] and spec.get(key) != old["spec"][key]:
                yield FieldError.forbidden(f"spec.{key}", f'node updates may not change {name} except from "" to valid')
        if spec.get("externalID") != old["spec"].get("externalID"):
            yield FieldError.forbidden("spec.externalID", "may not be updated")
        yield from _validate_addresses(obj["status"])

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        yield from _validate_amounts(obj["status"], old["status"])
        yield from _validate_addresses(obj["status"])

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        if "externalID" in obj["spec"]:
            yield "spec.externalID: this field is deprecated, and is unused by Kubernetes"
        for cidr, path in checks.items(obj["spec"], "podCIDRs", "spec"):
            yield from addresses.cidr_warnings(cidr, path)

    def cells(self, obj: Obj, now: float) -> Cells:
        ready, info, labels = condition_of(obj, "Ready"), obj["status"].get("nodeInfo", EMPTY), labels_of(obj)
        state = "Unknown" if ready is None else "Ready" if ready["status"] == "True" else "NotReady"
        roles = {key.removeprefix(_ROLE_PREFIX) for key in labels if key.startswith(_ROLE_PREFIX)}
        roles.add(labels.get("kubernetes.io/role", ""))
        first_of_type = {each["type"]: each["address"] for each in reversed(obj["status"].get("addresses", ()))}
        return [
            name_of(obj),
            f"{state},SchedulingDisabled" if obj["spec"].get("unschedulable") else state,
            ",".join(sorted(roles - {""})) or "<none>",
            age_of(obj, now),
            info.get("kubeletVersion", ""),
            *(first_of_type.get(each, "<none>") for each in ("InternalIP", "ExternalIP")),
            *(info.get(key) or "<unknown>" for key in ("osImage", "kernelVersion", "containerRuntimeVersion")),
        ]


def _drop_dynamic_config(obj: Draft, part: str, key: str) -> None:
    if key in obj[part]:
        obj[part] = with_value(obj[part], (key,), None)


def _validate_annotated_taints(text: str) -> Errors:
    try:
        taints = decoding.decode(named_schema("io.k8s.api.core.v1.NodeSpec"), {"taints": msgspec.json.decode(text)})[0]
    except (ValueError, RecursionError, Mismatch) as error:
        yield FieldError.invalid("metadata.annotations", _TAINTS_ANNOTATION, str(error))
    else:
        yield from _validate_taints(taints.get("taints", ()), f"metadata.annotations.{_TAINTS_ANNOTATION}")


def _validate_taints(taints: Sequence[Obj], path: str) -> Errors:
    seen = set()
    for index, taint in enumerate(taints):
        at = f"{path}[{index}]"
        yield from checks.follows(names.qualified_name, taint["key"], f"{at}.key")
        if problems := names.label_value(taint.get("value", "")):
            yield FieldError.invalid(f"{at}.value", taint["value"], ";".join(problems))
        yield from checks.required_one_of(taint["effect"], checks.TAINT_EFFECTS, f"{at}.effect")
        if (identity := (taint["key"], taint["effect"])) in seen:
            duplicate = FieldError.duplicate(at, taint)
            yield duplicate._replace(message=f"{duplicate.message}: taints must be unique by key and effect pair")
        seen.add(identity)


def _validate_pod_cidrs(cidrs: Sequence[str]) -> Errors:
    for index, cidr in enumerate(cidrs):
        yield from addresses.validate_cidr(cidr, f"spec.podCIDRs[{index}]")
    if len(cidrs) > 1 and not addresses.is_dual_stack(cidrs):
        if not all(map(addresses.parse_cidr, cidrs)):
            yield FieldError("InternalError", "spec.podCIDRs", "Internal error: invalid PodCIDRs")
        yield FieldError.invalid("spec.podCIDRs", cidrs, "may specify no more than one CIDR for each IP family")


def _validate_amounts(status: Obj, old: Obj) -> Errors:
    for key in ("capacity", "allocatable"):
        if (amounts := status.get(key, EMPTY)) != old.get(key):
            for name, text in amounts.items():
                yield from checks.resource_quantity(name, text, f"status.{key}.{name}")


def _validate_addresses(status: Obj) -> Errors:
    seen = set()
    for index, address in enumerate(status.get("addresses", ())):
        if (identity := (address["type"], address["address"])) in seen:
            yield FieldError.duplicate(f"status.addresses[{index}]", address)
        seen.add(identity)
