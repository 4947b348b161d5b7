"""What may change in a pod's spec: through the pod itself, its resize and its ephemeralcontainers."""

from collections.abc import Sequence

from kubette.api.errors import FieldError, quote
from kubette.api.objects import EMPTY, Obj, annotations_of, dig, with_value
from kubette.api.pods import MIRROR_ANNOTATION, is_sidecar
from kubette.api.schema import named_schema
from kubette.kinds.core.pod.resources import RESIZABLE, SIDES, qos_class
from kubette.kinds.core.pod.scheduling import REQUIRED
from kubette.kinds.core.pod.walking import same, without
from kubette.registry import checks
from kubette.registry.checks import Errors

_LISTS = ("containers", "initContainers")
_UPDATABLE = (
    "`spec.containers[*].image`,`spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,"
    "`spec.tolerations` (only additions to existing tolerations),"
    "`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)"
)
_NODE_TERMS = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")


def changed_fields(spec: Obj, old: Obj) -> list[str]:
    fields = named_schema("io.k8s.api.core.v1.PodSpec").fields
    unequal = (key for key in {**old, **spec} if spec.get(key) != old.get(key)) if spec != old else ()
    return [key for key in unequal if not same(fields[key].schema, spec.get(key), old.get(key))]


def without_node_affinity(spec: Obj) -> Obj:
    return with_value(spec, ("affinity",), without(spec.get("affinity", EMPTY), "nodeAffinity") or None)


def validate_spec_update(spec: Obj, old: Obj) -> Errors:
    for key in _LISTS:
        if len(spec.get(key) or ()) != len(old.get(key, ())):
            yield FieldError.forbidden(f"spec.{key}", "pod updates may not add or remove containers")
            return
    deadline, before = spec.get("activeDeadlineSeconds"), old.get("activeDeadlineSeconds")
    if deadline is None and before is not None:
        yield FieldError.invalid(
            "spec.activeDeadlineSeconds", None, "must not update from a positive integer to nil value"
        )
    elif deadline is not None and not 0 <= deadline <= (before or checks.MAX_INT32):
        yield from list(checks.in_range(deadline, 0, checks.MAX_INT32, "spec.activeDeadlineSeconds")) or [
            FieldError.invalid("spec.activeDeadlineSeconds", deadline, "must be less than or equal to previous value")
        ]
        return
    if spec.get("tolerations") != old.get("tolerations") and not _tolerated(old) <= _tolerated(spec):
        yield FieldError.forbidden(
            "spec.tolerations", "existing toleration can not be modified except its tolerationSeconds"
        )
    old_gates = {gate["name"] for gate in old.get("schedulingGates", ())}
    added = {
        gate["name"]: at for gate, at in checks.items(spec, "schedulingGates", "spec") if gate["name"] not in old_gates
    }
    for name, at in added.items():
        yield FieldError.forbidden(f"{at}.name", f"only deletion is allowed, but found new scheduling gate '{name}'")
    if old_gates:
        yield from _validate_narrowing(spec, old)
    if changed := changed_fields(_fixed_part(spec, gated=bool(old_gates)), _fixed_part(old, gated=bool(old_gates))):
        listed = ", ".join(f"spec.{key}" for key in changed)
        yield FieldError.forbidden(
            "spec", f"pod updates may not change fields other than {_UPDATABLE}\nchanged: {listed}"
        )


def _tolerated(spec: Obj) -> set[frozenset[tuple[str, str]]]:
    return {frozenset(without(each, "tolerationSeconds").items()) for each in spec.get("tolerations", ())}


def _fixed_part(spec: Obj, *, gated: bool) -> Obj:
    fixed = without(spec, "activeDeadlineSeconds", "tolerations", "schedulingGates")
    for key in _LISTS:
        fixed[key] = [without(container, "image") for container in spec.get(key) or ()]
    return without(without_node_affinity(fixed), "nodeSelector") if gated else fixed


def _validate_narrowing(spec: Obj, old: Obj) -> Errors:
    """While a pod is gated, its choice of nodes may shrink."""
    if not old.get("nodeSelector", EMPTY).items() <= spec.get("nodeSelector", EMPTY).items():
        why = "only additions to spec.nodeSelector are allowed (no mutations or deletions)"
        yield FieldError.invalid("spec.nodeSelector", spec.get("nodeSelector"), why)
    terms, old_terms, path = dig(spec, *_NODE_TERMS) or (), dig(old, *_NODE_TERMS), ".".join(("spec", *_NODE_TERMS))
    if not old_terms:
        return
    if len(terms) != len(old_terms):
        yield FieldError.invalid(path, terms, "no additions/deletions to non-empty NodeSelectorTerms list are allowed")
        return
    for index, (term, before) in enumerate(zip(terms, old_terms, strict=True)):
        if (term and not before) or any(term.get(key, [])[: len(kept)] != kept for key, kept in before.items()):
            yield FieldError.invalid(f"{path}[{index}]", term, "only additions are allowed (no mutations or deletions)")


def validate_ephemeral_update(pod: Obj, old: Obj) -> Errors:
    if MIRROR_ANNOTATION in annotations_of(old):
        yield FieldError.forbidden("[]", "static pods do not support ephemeral containers")
        return
    by_name = {container["name"]: container for container in pod["spec"].get("ephemeralContainers", ())}
    for container in old["spec"].get("ephemeralContainers", ()):
        if (current := by_name.get(container["name"])) != container:
            change = "removed" if current is None else "changed"
            why = f"existing ephemeral containers {quote(container['name'])} may not be {change}\n"
            yield FieldError.forbidden("spec.ephemeralContainers", why)


def resized(spec: Obj, old: Obj) -> Obj:
    """The old spec, with the sizes of the new. A changed list of containers is left for validation to refuse."""
    if any(len(spec.get(key) or ()) != len(old.get(key, ())) for key in _LISTS):
        return spec
    result, sizes = dict(old), ("resources", "resizePolicy")
    for key in filter(old.get, _LISTS):
        pairs = list(zip(spec[key], old[key], strict=True))
        if any(new["name"] != kept["name"] for new, kept in pairs):
            result[key] = spec[key]
        else:
            result[key] = [
                without(kept, *sizes) | {size: new[size] for size in sizes if size in new} for new, kept in pairs
            ]
    return result


def resize_refusal(pod: Obj, old: Obj) -> FieldError | None:
    if any(dig(each, "spec", "resources", side) for each in (pod, old) for side in SIDES):
        return FieldError.forbidden("[]", "pods with pod-level resources cannot be resized")
    if MIRROR_ANNOTATION in annotations_of(old):
        return FieldError.forbidden("[]", "static pods cannot be resized")
    if dig(old, "spec", "os", "name") == "windows":
        return FieldError.forbidden("[]", "windows pods cannot be resized")
    return None


def validate_resize(pod: Obj, old: Obj) -> Errors:
    spec, status = pod["spec"], old["status"]
    if status.get("qosClass") != qos_class(spec):
        yield FieldError.invalid(
            "spec", status.get("qosClass", ""), "Pod QOS Class may not change as a result of resizing"
        )
    running = [entry for entry in status.get("containerStatuses", ()) if "running" in entry["state"]]
    if running and "resources" not in running[0]:
        yield FieldError.forbidden("spec", "Pod running on node without support for resize")
    if problems := [
        error for key in _LISTS for error in _validate_order(spec.get(key) or (), old["spec"].get(key, ()), key)
    ]:
        yield from problems
        return
    for key in _LISTS:
        for (container, at), before in zip(checks.items(spec, key, "spec"), old["spec"].get(key, ()), strict=True):
            if key == "initContainers" and not is_sidecar(container):
                if changed_fields({key: [container]}, {key: [before]}):
                    yield FieldError.forbidden("spec", "resources for non-sidecar init containers are immutable")
                continue
            for side in ("requests", "limits"):
                if not before["resources"].get(side, EMPTY).keys() <= container["resources"].get(side, EMPTY).keys():
                    yield FieldError.forbidden(f"{at}.resources.{side}", f"resource {side} cannot be removed")
            new_policy = container.get("resizePolicy") != before.get("resizePolicy")
            if new_policy or _changes_more_than_size(container["resources"], before["resources"]):
                whose = "" if key == "containers" else " for sidecar containers"
                yield FieldError.forbidden("spec", f"only cpu and memory resources{whose} are mutable")


def _validate_order(containers: Sequence[Obj], old: Sequence[Obj], key: str) -> Errors:
    if len(containers) != len(old):
        yield FieldError.forbidden(f"spec.{key}", f"{key} may not be added or removed on resize")
        return
    for index, (container, before) in enumerate(zip(containers, old, strict=True)):
        if container["name"] != before["name"]:
            yield FieldError.forbidden(f"spec.{key}[{index}].name", f"{key} may not be renamed or reordered on resize")


def _changes_more_than_size(resources: Obj, old: Obj) -> bool:
    """As upstream, this is true of any container with claims, and false of a list that was absent."""

    def others(requirements: Obj) -> Obj:
        return {
            "resources": {side: without(requirements.get(side, EMPTY), *RESIZABLE) for side in SIDES if side in old}
        }

    return "claims" in old or bool(changed_fields(others(resources), others(old)))
