"""The annotations that mean something to the API server on a pod, mostly the forerunners of today's fields."""

import re
from collections.abc import Callable, Mapping

import msgspec

from kubette.api.errors import FieldError, quote
from kubette.api.objects import EMPTY, Obj, dig, with_value
from kubette.api.pods import APP_ARMOR_PREFIX, MIRROR_ANNOTATION, POD_SECCOMP, SECCOMP_PREFIX, containers_of
from kubette.api.schema import named_schema
from kubette.kinds.core.pod.scheduling import validate_tolerations
from kubette.kinds.core.pod.security import validate_app_armor
from kubette.kinds.core.pod.walking import containers_with_paths, with_containers
from kubette.registry import checks, decoding
from kubette.registry.checks import Errors
from kubette.registry.scalars import Mismatch

USE_APP_ARMOR_FIELD = 'deprecated since v1.30; use the "appArmorProfile" field instead'
_TOLERATIONS = "scheduler.alpha.kubernetes.io/tolerations"
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_PROFILES = {"runtime/default": "RuntimeDefault", "unconfined": "Unconfined"}
Annotations = Mapping[str, str]


def _profile_of(text: str) -> Obj | None:
    if text.startswith("localhost/"):
        return {"type": "Localhost", "localhostProfile": text.removeprefix("localhost/")}
    return {"type": _PROFILES[text]} if text in _PROFILES else None


def validate_annotations(annotations: Annotations, spec: Obj, path: str) -> Errors:
    containers = {container["name"] for container in containers_of(spec)}
    for key, value in annotations.items():
        if key == MIRROR_ANNOTATION and "nodeName" not in spec:
            yield FieldError.invalid(f"{path}[{key}]", value, "must set spec.nodeName if mirror pod annotation is set")
        elif key == _TOLERATIONS and value:
            yield from _validate_tolerations(value, path)
        elif key == _DELETION_COST:
            if not re.fullmatch("0|-[0-9]{1,20}|[1-9][0-9]{0,9}", value) or not -(2**31) <= int(value) < 2**31:
                yield FieldError.invalid(f"{path}[{key}]", value, "must be a 32bit integer")
        elif key == POD_SECCOMP or key.startswith(SECCOMP_PREFIX):
            if value != "docker/default" and not _profile_of(value):
                yield FieldError.invalid(f"{path}.{key}", value, "must be a valid seccomp profile")
            yield from checks.descending_path(dig(_profile_of(value), "localhostProfile") or "", f"{path}.{key}")
        elif key.startswith(APP_ARMOR_PREFIX):
            name = key.removeprefix(APP_ARMOR_PREFIX)
            if name not in containers:
                yield FieldError.invalid(f"{path}[{key}]", name, "container not found")
            if value and not _profile_of(value):
                yield FieldError.invalid(f"{path}[{key}]", value, f"invalid AppArmor profile name: {quote(value)}")


def _validate_tolerations(text: str, path: str) -> Errors:
    try:
        document = {"tolerations": msgspec.json.decode(text)}
        spec, _ = decoding.decode(named_schema("io.k8s.api.core.v1.PodSpec"), document)
    except (msgspec.DecodeError, RecursionError, Mismatch) as error:
        yield FieldError.invalid(path, _TOLERATIONS, str(error))
    else:
        yield from validate_tolerations(spec.get("tolerations"), f"{path}.{_TOLERATIONS}")


def validate_changes(annotations: Annotations, old: Annotations) -> Errors:
    for key in {**old, **annotations}:
        if annotations.get(key) != old.get(key) and (key == MIRROR_ANNOTATION or key.startswith(APP_ARMOR_PREFIX)):
            what = "mirror pod annotation" if key == MIRROR_ANNOTATION else "AppArmor annotations"
            change = "remove or update" if key in old else "add"
            yield FieldError.forbidden(f"metadata.annotations[{key}]", f"may not {change} {what}")


def validate_agreement(annotations: Annotations, spec: Obj, path: str) -> Errors:
    """Where both an annotation and a field name a profile, they must name the same one."""
    if not annotations:
        return
    for holder, at in ((spec, path), *containers_with_paths(spec, path)):
        context = holder.get("securityContext", EMPTY)
        text = annotations.get(POD_SECCOMP if holder is spec else SECCOMP_PREFIX + holder["name"])
        if text is not None and "seccompProfile" in context:
            text = "runtime/default" if text == "docker/default" else text
            yield from _mismatch("seccomp", text, context["seccompProfile"], f"{at}.securityContext.seccompProfile")
        if holder is not spec and dig(spec, "os", "name") != "windows":
            text = annotations.get(APP_ARMOR_PREFIX + holder["name"])
            profile = context.get("appArmorProfile") or spec["securityContext"].get("appArmorProfile")
            if text is not None and profile:
                yield from _mismatch("apparmor", text, profile, f"{at}.securityContext.appArmorProfile")


def _mismatch(module: str, text: str, profile: Obj, path: str) -> Errors:
    annotated = _profile_of(text) or EMPTY
    if profile["type"] in ("Localhost", *_PROFILES.values()) and annotated.get("type") != profile["type"]:
        yield FieldError.forbidden(f"{path}.type", f"{module} type in annotation and field must match")
    elif profile["type"] == "Localhost" and annotated != profile:
        yield FieldError.forbidden(f"{path}.localhostProfile", f"{module} profile in annotation and field must match")


def with_app_armor_fields(annotations: Annotations, spec: Obj, warn: Callable[[str], None]) -> Obj:
    """A new pod's containers take the profiles that its annotations give them."""

    def convert(container: Obj) -> Obj:
        key, field = APP_ARMOR_PREFIX + container["name"], ("securityContext", "appArmorProfile")
        profile = _profile_of(annotations.get(key, ""))
        if (
            not profile
            or dig(container, *field)
            or any(validate_app_armor(profile, ""))
            or profile == dig(spec, *field)
        ):
            return container
        warn(f"metadata.annotations[{key}]: {USE_APP_ARMOR_FIELD}")
        return with_value(container, field, profile)

    return spec if dig(spec, "os", "name") == "windows" else with_containers(spec, convert)
