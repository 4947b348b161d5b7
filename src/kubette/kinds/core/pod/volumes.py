"""Validates a pod's volumes, and the mounts and devices through which containers use them."""

from collections.abc import Mapping

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, dig
from kubette.kinds.core.persistent_volume_claim_spec import validate_claim_spec
from kubette.kinds.core.pod import environment
from kubette.kinds.core.pod.storage_sources import STORAGE_SOURCES, SourceCheck, requiring
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors

_MANY = "may not specify more than 1 volume type"
_UNIQUE = "must be unique"


def _empty_dir(source: Obj, path: str) -> Errors:
    if any(checks.non_negative_quantity(source.get("sizeLimit"), path)):
        yield FieldError.forbidden(f"{path}.sizeLimit", "SizeLimit field must be a valid resource quantity")


def _git_repository(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "repository")
    yield from checks.descending_path(source.get("directory", ""), f"{path}.directory")


def _file_mode(parent: Obj, key: str, path: str) -> Errors:
    if not 0 <= parent.get(key, 0) <= 0o777:
        yield FieldError.invalid(
            f"{path}.{key}", parent[key], "must be a number between 0 and 0777 (octal), both inclusive"
        )


def _file_path(file: Obj, path: str) -> Errors:
    name = file["path"]
    yield from checks.required(file, path, "path")
    yield from checks.descending_path(name, f"{path}.path")
    if name.startswith("..") and not name.startswith("../"):
        yield FieldError.invalid(f"{path}.path", name, "must not start with '..'")


def _keyed_files(name_key: str) -> SourceCheck:
    def check(source: Obj, path: str) -> Errors:
        yield from checks.required(source, path, name_key)
        yield from _file_mode(source, "defaultMode", path)
        for file, at in checks.items(source, "items", path):
            yield from checks.required(file, at, "key")
            yield from _file_path(file, at)
            yield from _file_mode(file, "mode", at)

    return check


def _downward_files(source: Obj, path: str) -> Errors:
    yield from _file_mode(source, "defaultMode", path)
    for file in source.get("items", ()):
        yield from _file_path(file, path)
        if "fieldRef" in file:
            yield from environment.validate_field_reference(
                file["fieldRef"], environment.VOLUME_FIELDS, f"{path}.fieldRef"
            )
            if "resourceFieldRef" in file:
                yield FieldError.invalid(
                    path, "resource", "fieldRef and resourceFieldRef can not be specified simultaneously"
                )
        elif "resourceFieldRef" in file:
            at = f"{path}.resourceFieldRef"
            yield from environment.validate_resource_reference(file["resourceFieldRef"], at, in_volume=True)
        else:
            yield FieldError.required(path, "one of fieldRef and resourceFieldRef is required")
        yield from _file_mode(file, "mode", path)


_PROJECTED_FILES = {"secret": _keyed_files("name"), "configMap": _keyed_files("name"), "downwardAPI": _downward_files}


def _projected(volume: Obj, path: str) -> Errors:
    yield from _file_mode(volume, "defaultMode", path)
    taken: set[str] = set()
    for source, at in checks.items(volume, "sources", path):
        for key, check in _PROJECTED_FILES.items():
            if key in source:
                yield from check(source[key], f"{at}.{key}")
                for name in (file["path"] for file in source[key].get("items", ()) if file["path"]):
                    if name in taken:
                        yield FieldError.invalid(path, source[key].get("name", name), "conflicting duplicate paths")
                    taken.add(name)
        if token := source.get("serviceAccountToken"):
            if not 600 <= (seconds := token["expirationSeconds"]) <= 1 << 32:
                bound = "less than 10 minutes" if seconds < 600 else "larger than 2^32 seconds"
                why = f"may not specify a duration {bound}"
                yield FieldError.invalid(f"{at}.serviceAccountToken.expirationSeconds", seconds, why)
            yield from _file_path(token, path) if token["path"] else checks.required(token, path, "path")
        if len(source) > 1:
            yield FieldError.forbidden(at, f"{_MANY} per source")


def _ephemeral(source: Obj, path: str) -> Errors:
    at = f"{path}.volumeClaimTemplate"
    if (template := source.get("volumeClaimTemplate")) is None:
        yield FieldError.required(at)
        return
    meta = template["metadata"]
    yield from metadata.validate_annotations(meta.get("annotations"), f"{at}.metadata.annotations")
    yield from metadata.validate_labels(meta.get("labels"), f"{at}.metadata.labels")
    for key, value in meta.items():
        if key not in ("annotations", "labels") and value is not None:
            yield FieldError.forbidden(f"{at}.metadata.{'uID' if key == 'uid' else key}", "cannot be set")
    yield from validate_claim_spec(template["spec"], f"{at}.spec")


_SOURCES: Mapping[str, SourceCheck] = {
    **STORAGE_SOURCES,
    "emptyDir": _empty_dir,
    "gitRepo": _git_repository,
    "secret": _keyed_files("secretName"),
    "configMap": _keyed_files("name"),
    "persistentVolumeClaim": requiring("claimName"),
    "downwardAPI": _downward_files,
    "projected": _projected,
    "ephemeral": _ephemeral,
}
# Of several sources the first in this order is checked, and the others are refused.
_PRECEDENCE = (
    *("emptyDir", "hostPath", "gitRepo", "gcePersistentDisk", "awsElasticBlockStore", "secret", "nfs", "iscsi"),
    *("glusterfs", "flocker", "persistentVolumeClaim", "rbd", "cinder", "cephfs", "quobyte", "downwardAPI", "fc"),
    *("flexVolume", "configMap", "azureFile", "vsphereVolume", "photonPersistentDisk", "portworxVolume"),
    *("azureDisk", "storageos", "projected", "scaleIO", "csi", "ephemeral"),
)
# Upstream's errors spell some fields in their own way.
_CHECKED_AS = {"gcePersistentDisk": "persistentDisk"}
_REFUSED_AS = {"cephfs": "cephFS", "downwardAPI": "downwarAPI"}


@by_identity
def volume_errors(volume: Obj) -> list[FieldError]:
    """With paths that start at the volume."""
    problems: list[FieldError] = []
    name = volume["name"]
    if given := [key for key in _PRECEDENCE if key in volume]:
        first = given[0]
        problems += _SOURCES[first](volume[first], f".{_CHECKED_AS.get(first, first)}")
        problems += [FieldError.forbidden(f".{_REFUSED_AS.get(key, key)}", _MANY) for key in given[1:]]
    else:
        problems.append(FieldError.required("", "must specify a volume type"))
    if "initiatorName" in (iscsi := volume.get("iscsi", EMPTY)) and len(f"{name}:{iscsi['targetPortal']}") > 64:
        subject = "Total length of <volume name>:<iscsi.targetPortal>"
        why = f"{subject} must be under 64 characters if iscsi.initiatorName is specified."
        problems.append(FieldError.invalid(".name", name, why))
    return [*problems, *checks.required_name(names.dns_label, name, ".name")]


def validate_mounts(container: Obj, volumes: Mapping[str, Obj], path: str) -> Errors:
    """`volumes` are the pod's valid ones, by name."""
    devices = {device["name"]: device["devicePath"] for device in container.get("volumeDevices", ())}
    device_paths, taken = set(devices.values()), set()
    for mount, at in checks.items(container, "volumeMounts", path):
        name, target = mount["name"], mount["mountPath"]
        if not name or not target:
            yield from checks.required(mount, at, "name", "mountPath")
        if name not in volumes:
            yield FieldError.not_found(f"{at}.name", name)
        if target in taken:
            yield FieldError.invalid(f"{at}.mountPath", target, _UNIQUE)
        taken.add(target)
        if name in devices:
            yield FieldError.invalid(f"{at}.name", name, "must not already exist in volumeDevices")
        if target in device_paths:
            yield FieldError.invalid(f"{at}.mountPath", target, "must not already exist as a path in volumeDevices")
        if "subPath" in mount and "subPathExpr" in mount:
            why = "subPathExpr and subPath are mutually exclusive"
            yield FieldError.invalid(f"{at}.subPathExpr", mount["subPathExpr"], why)
        if len(mount) > 2 + ("readOnly" in mount):
            yield from _validate_mount_options(mount, container, f"{path}.volumeMounts")
    if devices:
        yield from _validate_devices(container, volumes, path)


def _validate_mount_options(mount: Obj, container: Obj, path: str) -> Errors:
    for key in ("subPath", "subPathExpr"):
        yield from checks.descending_path(mount.get(key, ""), f"{path}.{key}")
    propagation, at = mount.get("mountPropagation", "None"), f"{path}.mountPropagation"
    yield from checks.one_of(propagation, ("Bidirectional", "HostToContainer", "None"), at)
    if propagation == "Bidirectional" and not dig(container, "securityContext", "privileged"):
        yield FieldError.forbidden(at, "Bidirectional mount propagation is available only to privileged containers")
    recursive, at = mount.get("recursiveReadOnly"), f"{path}.recursiveReadOnly"
    yield from checks.one_of(recursive, ("Disabled", "Enabled", "IfPossible"), at)
    if recursive in ("Enabled", "IfPossible"):
        if "readOnly" not in mount:
            yield FieldError.forbidden(at, "may only be specified when readOnly is true")
        if propagation != "None":
            yield FieldError.forbidden(at, "may only be specified when mountPropagation is None or not specified")


def _validate_devices(container: Obj, volumes: Mapping[str, Obj], path: str) -> Errors:
    mounts = {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", ())}
    mount_paths, named, taken = set(mounts.values()), set(), set()
    for device, at in checks.items(container, "volumeDevices", path):
        name, target = device["name"], device["devicePath"]
        yield from checks.required(device, at, "name", "devicePath")
        if name in named:
            yield FieldError.invalid(f"{at}.name", name, _UNIQUE)
        if name not in volumes:
            yield FieldError.not_found(f"{at}.name", name)
        elif "persistentVolumeClaim" not in volumes[name] and "ephemeral" not in volumes[name]:
            why = "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode"
            yield FieldError.invalid(f"{at}.name", name, why)
        if target in taken:
            yield FieldError.invalid(f"{at}.devicePath", target, _UNIQUE)
        if ".." in target.split("/"):
            yield FieldError.invalid(f"{at}.devicePath", target, "can not contain backsteps ('..')")
        else:
            taken.add(target)
        if name in mounts:
            yield FieldError.invalid(f"{at}.name", name, "must not already exist in volumeMounts")
        if target in mount_paths:
            yield FieldError.invalid(f"{at}.devicePath", target, "must not already exist as a path in volumeMounts")
        if name:
            named.add(name)
