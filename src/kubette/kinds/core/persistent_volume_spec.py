"""Validates the spec of a PersistentVolume, or the one that a VolumeAttachment holds inline."""

import posixpath
from collections.abc import Mapping

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig
from kubette.kinds.core.persistent_volume_claim_spec import VOLUME_MODES, validate_access_modes
from kubette.kinds.core.pod import storage_sources
from kubette.kinds.core.pod.scheduling import validate_node_selector
from kubette.kinds.core.pod.storage_sources import STORAGE_SOURCES, SourceCheck, validate_driver_name
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults

# Of two sources, the later one in this order is refused.
SOURCES = (
    *("hostPath", "gcePersistentDisk", "awsElasticBlockStore", "glusterfs", "flocker", "nfs", "rbd", "quobyte"),
    *("cephfs", "iscsi", "cinder", "fc", "flexVolume", "azureFile", "vsphereVolume", "photonPersistentDisk"),
    *("portworxVolume", "azureDisk", "scaleIO", "local", "storageos", "csi"),
)
_CSI_SECRETS = ("controllerPublish", "controllerExpand", "nodePublish", "nodeExpand")
_INLINE = "in the context of inline volumes"
_MAX_ISCSI_TARGET = 64
DEFAULTS = Defaults(
    {
        "core.v1.ISCSIPersistentVolumeSource": {"iscsiInterface": "default"},
        "core.v1.RBDPersistentVolumeSource": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
        "core.v1.ScaleIOPersistentVolumeSource": {"storageMode": "ThinProvisioned", "fsType": "xfs"},
    },
    embeds=[storage_sources.DEFAULTS],
)


def validate_volume_spec(spec: Obj, path: str, name: str) -> Errors:
    capacity = spec.get("capacity", EMPTY)
    yield from checks.required(spec, path, "capacity")
    if list(capacity) != ["storage"]:
        yield FieldError.not_supported(f"{path}.capacity", capacity, ["storage"])
    for resource, text in capacity.items():
        yield from checks.positive_quantity(text, f"{path}.capacity[{resource}]")
    policy_path = f"{path}.persistentVolumeReclaimPolicy"
    yield from checks.one_of(spec["persistentVolumeReclaimPolicy"], ("Delete", "Recycle", "Retain"), policy_path)
    if "nodeAffinity" in spec:
        if (required := spec["nodeAffinity"].get("required")) is None:
            yield FieldError.required(f"{path}.nodeAffinity.required", "must specify required node constraints")
        else:
            yield from validate_node_selector(required, f"{path}.nodeAffinity.required")
    yield from checks.follows(names.dns_subdomain, spec.get("storageClassName"), f"{path}.storageClassName")
    yield from checks.one_of(spec["volumeMode"], VOLUME_MODES, f"{path}.volumeMode")
    if (attributes_class := spec.get("volumeAttributesClassName")) is not None:
        yield from checks.required_name(names.dns_subdomain, attributes_class, f"{path}.volumeAttributesClassName")
        if "csi" not in spec:
            yield FieldError.required(f"{path}.csi", "has to be specified when using volumeAttributesClassName")
    yield from _validate_common(spec, path, name)


def validate_inline_volume_spec(spec: Obj, path: str) -> Errors:
    for key in ("claimRef", "capacity", "nodeAffinity", "storageClassName"):
        if key in spec:
            yield FieldError.forbidden(f"{path}.{key}", f"may not be specified {_INLINE}")
    if "csi" not in spec:
        yield FieldError.required(f"{path}.csi", f"has to be specified {_INLINE}")
    if spec.get("persistentVolumeReclaimPolicy", "Retain") != "Retain":
        yield FieldError.forbidden(f"{path}.persistentVolumeReclaimPolicy", f"may only be Retain {_INLINE}")
    if spec.get("volumeMode", "Filesystem") != "Filesystem":
        yield FieldError.forbidden(f"{path}.volumeMode", f"may not specify volumeMode other than Filesystem {_INLINE}")
    yield from _validate_common(spec, path, "")


def _validate_common(spec: Obj, path: str, name: str) -> Errors:
    yield from checks.required(spec, path, "accessModes")
    yield from validate_access_modes(spec.get("accessModes", ()), f"{path}.accessModes")
    if not (sources := [key for key in SOURCES if key in spec]):
        yield FieldError.required(path, "must specify a volume type")
    for key in sources:
        if key in (sources[0], "flexVolume"):  # upstream allows a flexVolume beside another source
            yield from _CHECKS[key](spec[key], f"{path}.{'persistentDisk' if key == 'gcePersistentDisk' else key}")
        else:
            shown = "cephFS" if key == "cephfs" else key
            yield FieldError.forbidden(f"{path}.{shown}", "may not specify more than 1 volume type")
    if sources[:1] == ["local"] and "nodeAffinity" not in spec:
        yield FieldError.required(f"{path}.nodeAffinity", "Local volume requires node affinity")
    iscsi = spec.get("iscsi", EMPTY)
    if "initiatorName" in iscsi and len(f"{name}:{iscsi['targetPortal']}") > _MAX_ISCSI_TARGET:
        why = "Total length of <volume name>:<iscsi.targetPortal> must be under 64 characters if iscsi.initiatorName"
        yield FieldError.invalid(f"{path}.iscsi.targetportal", iscsi["targetPortal"], f"{why} is specified.")
    recycled = spec.get("persistentVolumeReclaimPolicy") == "Recycle"
    if recycled and not posixpath.normpath(dig(spec, "hostPath", "path") or ".").strip("/"):
        why = "may not be 'recycle' for a hostPath mount of '/'"
        yield FieldError.forbidden(f"{path}.persistentVolumeReclaimPolicy", why)


def _with_secret(key: str, *required: str) -> SourceCheck:
    """A pod's secretRef is in the pod's namespace; a PersistentVolume's must name its namespace."""

    def check(source: Obj, path: str) -> Errors:
        yield from STORAGE_SOURCES[key]({k: value for k, value in source.items() if k != "secretRef"}, path)
        if "secretRef" in source:
            yield from checks.required(source["secretRef"], f"{path}.secretRef", *required)

    return check


def _iscsi(source: Obj, path: str) -> Errors:
    yield from STORAGE_SOURCES["iscsi"](source, path)
    if "secretRef" in source:
        yield from checks.required(source["secretRef"], f"{path}.secretRef", "name")


def _glusterfs(source: Obj, path: str) -> Errors:
    yield from STORAGE_SOURCES["glusterfs"](source, path)
    if (namespace := source.get("endpointsNamespace")) == "":
        why = "if the endpointnamespace is set, it must be a valid namespace name"
        yield FieldError.invalid(f"{path}.endpointsNamespace", namespace, why)
    yield from checks.follows(names.dns_label, namespace or None, f"{path}.endpointsNamespace")


def _azure_file(source: Obj, path: str) -> Errors:
    yield from STORAGE_SOURCES["azureFile"](source, path)
    if source["secretNamespace"] == "":
        yield FieldError.required(f"{path}.secretNamespace")


def _local(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "path")
    yield from checks.no_backsteps(source["path"], f"{path}.path")


def _csi(source: Obj, path: str) -> Errors:
    yield from validate_driver_name(source["driver"], f"{path}.driver")
    yield from checks.required(source, path, "volumeHandle")
    for key in (f"{operation}SecretRef" for operation in _CSI_SECRETS):
        if key in source:
            yield from checks.required_name(names.dns_subdomain, source[key].get("name"), f"{path}.{key}.name")
            yield from checks.required_name(names.dns_label, source[key].get("namespace"), f"{path}.{key}.namespace")


_CHECKS: Mapping[str, SourceCheck] = {
    **STORAGE_SOURCES,
    "cinder": _with_secret("cinder", "name", "namespace"),
    "storageos": _with_secret("storageos", "name", "namespace"),
    "iscsi": _iscsi,
    "glusterfs": _glusterfs,
    "azureFile": _azure_file,
    "local": _local,
    "csi": _csi,
}
