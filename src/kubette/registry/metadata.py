"""Validates the metadata that every kind shares, and label selectors."""

from collections.abc import Callable, Mapping, Sequence

from kubette.api import names
from kubette.api.errors import FieldError, quote
from kubette.api.objects import EMPTY, MAX_ANNOTATION_BYTES, Obj
from kubette.registry import checks
from kubette.registry.checks import Errors

BUILT_IN_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion")
_IMMUTABLE = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")


def validate_labels(labels: Mapping[str, str] | None, path: str) -> Errors:
    for key, value in (labels or EMPTY).items():
        if names.qualified_name(key) or names.label_value(value):
            yield from checks.follows(names.qualified_name, key, path)
            yield from checks.follows(names.label_value, value, path)


def validate_annotations(annotations: Mapping[str, str] | None, path: str) -> Errors:
    size = 0
    for key, value in (annotations or EMPTY).items():
        size += len(key.encode()) + len(value.encode())
        for problem in names.qualified_name(key.lower()):
            yield FieldError.invalid(path, key, problem)
    if size > MAX_ANNOTATION_BYTES:
        yield FieldError.too_long(path, MAX_ANNOTATION_BYTES)


def validate_selector(selector: Obj | None, path: str, *, any_values: bool = False) -> Errors:
    if not selector:
        return
    yield from validate_labels(selector.get("matchLabels"), f"{path}.matchLabels")
    for index, expression in enumerate(selector.get("matchExpressions", ())):
        at, operator, values = f"{path}.matchExpressions[{index}]", expression["operator"], expression.get("values", ())
        if operator in ("In", "NotIn"):
            if not values:
                yield FieldError.required(f"{at}.values", "must be specified when `operator` is 'In' or 'NotIn'")
        elif operator not in ("Exists", "DoesNotExist"):
            yield FieldError.invalid(f"{at}.operator", operator, "not a valid selector operator")
        elif values:
            why = "may not be specified when `operator` is 'Exists' or 'DoesNotExist'"
            yield FieldError.forbidden(f"{at}.values", why)
        yield from checks.follows(names.qualified_name, expression["key"], f"{at}.key")
        for position, value in enumerate(() if any_values else values):
            yield from checks.follows(names.label_value, value, f"{at}.values[{position}]")


def validate_new(
    metadata: Obj, name_rule: Callable[[str], Sequence[str]], *, namespaced: bool, path: str = "metadata"
) -> Errors:
    if prefix := metadata.get("generateName"):
        yield from _validate_prefix(prefix, name_rule, path)
    if not (name := metadata.get("name")):
        yield FieldError.required(f"{path}.name", "name or generateName is required")
    elif name_rule(name):
        yield from checks.follows(name_rule, name, f"{path}.name")
    elif name_rule is not names.dns_subdomain:
        yield from checks.follows(names.path_segment, name, f"{path}.name")
    if namespaced:
        if not (namespace := metadata.get("namespace")):
            yield FieldError.required(f"{path}.namespace")
        elif names.dns_label(namespace):
            yield from checks.follows(names.dns_label, namespace, f"{path}.namespace")
    if metadata.get("generation", 0) < 0:
        yield FieldError.invalid(f"{path}.generation", metadata["generation"], "must be greater than or equal to 0")
    yield from _validate_changed(metadata, EMPTY, path)


def _validate_prefix(prefix: str, name_rule: Callable[[str], Sequence[str]], path: str) -> list[FieldError]:
    # A prefix may end in a dash, and need not be a whole path segment.
    probe = prefix + "x" if name_rule is names.path_segment else prefix
    probe = probe[:-2] + "a" if len(probe) > 1 and probe.endswith("-") else probe
    return [FieldError.invalid(f"{path}.generateName", prefix, problem) for problem in name_rule(probe)]


def validate_update(metadata: Obj, old: Obj, name_rule: Callable[[str], Sequence[str]]) -> Errors:
    if (prefix := metadata.get("generateName")) and prefix != old.get("generateName"):
        yield from _validate_prefix(prefix, name_rule, "metadata")
    if "deletionTimestamp" in old and (added := set(metadata.get("finalizers", ())) - set(old.get("finalizers", ()))):
        listed = ", ".join(map(quote, sorted(added)))
        why = (
            f"no new finalizers can be added if the object is being deleted, found new finalizers []string{{{listed}}}"
        )
        yield FieldError.forbidden("metadata.finalizers", why)
    for key in _IMMUTABLE:
        if metadata.get(key) != old.get(key):
            yield FieldError.immutable(f"metadata.{key}", metadata.get(key))
    yield from _validate_changed(metadata, old, "metadata")


def validate_standard_finalizers(metadata: Obj) -> Errors:
    """Most core kinds also require a domain in the name of a user's finalizer."""
    for index, finalizer in enumerate(metadata.get("finalizers", ())):
        yield from checks.follows(standard_finalizer, finalizer, f"metadata.finalizers[{index}]")


def standard_finalizer(name: str) -> list[str]:
    is_standard = "/" in name or name in BUILT_IN_FINALIZERS
    return [] if is_standard else ["name is neither a standard finalizer name nor is it fully qualified"]


def _validate_changed(metadata: Obj, old: Obj, path: str) -> Errors:
    if (labels := metadata.get("labels")) is not old.get("labels"):
        yield from validate_labels(labels, f"{path}.labels")
    if (annotations := metadata.get("annotations")) is not old.get("annotations"):
        yield from validate_annotations(annotations, f"{path}.annotations")
    if (owners := metadata.get("ownerReferences")) and owners is not old.get("ownerReferences"):
        yield from _validate_owners(owners, f"{path}.ownerReferences")
    if finalizers := metadata.get("finalizers"):
        for finalizer in finalizers:
            yield from checks.follows(names.qualified_name, finalizer, f"{path}.finalizers")
        if "orphan" in finalizers and "foregroundDeletion" in finalizers:
            why = "finalizer orphan and foregroundDeletion cannot be both set"
            yield FieldError.invalid(f"{path}.finalizers", finalizers, why)


def _validate_owners(owners: Sequence[Obj], path: str) -> Errors:
    controller = ""
    for owner in owners:
        api_version = owner["apiVersion"]
        if not api_version.rpartition("/")[2] or api_version.count("/") > 1:
            yield FieldError.invalid(f"{path}.apiVersion", api_version, "version must not be empty")
        for key in ("kind", "name", "uid"):
            if not owner[key]:
                yield FieldError.invalid(f"{path}.{key}", "", "must not be empty")
        if (api_version, owner["kind"]) == ("v1", "Event"):
            yield FieldError.invalid(path, owner, "/v1, Kind=Event is disallowed from being an owner")
        if owner.get("controller"):
            this = f"{owner['kind']}/{owner['name']}"
            if controller:
                found = f'Found "true" in references for {controller} and {this}'
                yield FieldError.invalid(path, owners, f"Only one reference can have Controller set to true. {found}")
            controller = controller or this
