"""Validates the volume sources that name storage outside the cluster. PersistentVolumes share most of them."""

import re
from collections.abc import Callable, Mapping

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults

SourceCheck = Callable[[Obj, str], Errors]
_HOST_PATH_TYPES = ("", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket")
_ISCSI_NAMES = {
    "iqn": r"iqn\.\d{4}-\d{2}\.([a-zA-Z0-9.-]+)(:[^,;*&$|\s]+)\Z",
    "eui": r"^eui.[a-zA-Z0-9]{16}\Z",
    "naa": r"^naa.[a-zA-Z0-9]{32}\Z",
}
_NOT_ISCSI = "must be valid format starting with iqn, eui, or naa"
DEFAULTS = Defaults(
    {
        "core.v1.HostPathVolumeSource": {"type": ""},
        "core.v1.AzureDiskVolumeSource": {
            "cachingMode": "ReadWrite",
            "fsType": "ext4",
            "readOnly": False,
            "kind": "Shared",
        },
    }
)


def requiring(*keys: str) -> SourceCheck:
    return lambda source, path: checks.required(source, path, *keys)


def validate_driver_name(name: str, path: str) -> Errors:
    """Of a CSI driver."""
    if not name:
        yield FieldError.required(path)
    if len(name) > 63:
        yield FieldError.too_long(path, 63)
    yield from (FieldError.invalid(path, name, problem) for problem in names.dns_subdomain(name.lower()))


def _secret_reference(source: Obj, key: str, path: str) -> Errors:
    if source.get(key) is not None:
        yield from checks.required(source[key], f"{path}.{key}", "name")


def _host_path(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "path")
    if source["path"]:
        yield from checks.no_backsteps(source["path"], f"{path}.path")
        yield from checks.one_of(source.get("type"), _HOST_PATH_TYPES, f"{path}.type")


def _partitioned(identifier: str) -> SourceCheck:
    def check(source: Obj, path: str) -> Errors:
        yield from checks.required(source, path, identifier)
        yield from checks.in_range(source.get("partition"), 1, 255, f"{path}.partition")

    return check


def _nfs(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "server", "path")
    if not source["path"].startswith("/"):
        yield FieldError.invalid(f"{path}.path", source["path"], "must be an absolute path")


def _iscsi(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "targetPortal", "iqn")
    for name, field in ((source["iqn"] or None, "iqn"), (source.get("initiatorName"), "initiatorname")):
        if name is not None and name[:3] not in _ISCSI_NAMES:
            yield FieldError.invalid(f"{path}.{field}", name, _NOT_ISCSI)
        elif name is not None and not re.search(_ISCSI_NAMES[name[:3]], name[:1024]):
            yield FieldError.invalid(f"{path}.{field}", name, "must be valid format")
    yield from checks.in_range(source["lun"], 0, 255, f"{path}.lun")
    if (source.get("chapAuthDiscovery") or source.get("chapAuthSession")) and "secretRef" not in source:
        yield FieldError.required(f"{path}.secretRef")


def _fibre_channel(source: Obj, path: str) -> Errors:
    targets = f"{path}.targetWWNs"
    if "targetWWNs" not in source:
        if "wwids" not in source:
            yield FieldError.required(targets, "must specify either targetWWNs or wwids, but not both")
        return
    if "wwids" in source:
        yield FieldError.invalid(
            targets, source["targetWWNs"], "targetWWNs and wwids can not be specified simultaneously"
        )
    if "lun" not in source:
        yield FieldError.required(f"{path}.lun", "lun is required if targetWWNs is specified")
    yield from checks.in_range(source.get("lun"), 0, 255, f"{path}.lun")


def _flocker(source: Obj, path: str) -> Errors:
    if "datasetName" not in source and "datasetUUID" not in source:
        yield FieldError.required(path, "one of datasetName and datasetUUID is required")
    if "datasetName" in source and "datasetUUID" in source:
        yield FieldError.invalid(path, "resource", "datasetName and datasetUUID can not be specified simultaneously")
    if "/" in source.get("datasetName", ""):
        yield FieldError.invalid(f"{path}.datasetName", source["datasetName"], "must not contain '/'")


def _quobyte(source: Obj, path: str) -> Errors:
    why = "must be a host:port pair or multiple pairs separated by commas"
    if not source["registry"]:
        yield FieldError.required(f"{path}.registry", why)
    elif len(source.get("tenant", "")) > 64:
        yield FieldError.required(f"{path}.tenant", "must be a UUID and may not exceed a length of 64 characters")
    else:
        for pair in source["registry"].split(","):
            if not re.fullmatch(r"([^:\[\]]*|\[[^\[\]]*\]):[^:\[\]]*", pair):
                yield FieldError.invalid(f"{path}.registry", source["registry"], why)
    yield from checks.required(source, path, "volume")


def _flex(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "driver")
    for key in source.get("options", ()):
        if f".{key.partition('/')[0].lower()}".endswith((".kubernetes.io", ".k8s.io")):
            yield FieldError.invalid(f"{path}.options[{key}]", key, "kubernetes.io and k8s.io namespaces are reserved")


def _cinder(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "volumeID")
    yield from _secret_reference(source, "secretRef", path)


def _azure_disk(source: Obj, path: str) -> Errors:
    yield from checks.required(source, path, "diskName", "diskURI")
    yield from checks.one_of(source["cachingMode"], ("None", "ReadOnly", "ReadWrite"), f"{path}.cachingMode")
    yield from checks.one_of(source["kind"], ("Dedicated", "Managed", "Shared"), f"{path}.kind")
    form = "https://{account-name}.blob.core.windows.net/{container-name}/{disk-name}.vhd"
    prefix = "https://"
    if source["kind"] == "Managed":
        form = "/subscriptions/{sub-id}/resourcegroups/{group-name}/providers/microsoft.compute/disks/{disk-id}"
        prefix = "/subscriptions/"
    if not source["diskURI"].startswith(prefix):
        yield FieldError.not_supported(f"{path}.diskURI", source["diskURI"], [form])


def _storage_os(source: Obj, path: str) -> Errors:
    yield from checks.required_name(names.dns_label, source.get("volumeName"), f"{path}.volumeName")
    yield from checks.follows(names.dns_label, source.get("volumeNamespace"), f"{path}.volumeNamespace")
    yield from _secret_reference(source, "secretRef", path)


def _inline_csi(source: Obj, path: str) -> Errors:
    yield from validate_driver_name(source["driver"], f"{path}.driver")
    if (secret := source.get("nodePublishSecretRef")) is not None:
        if "name" not in secret:
            yield FieldError.required(f"{path}.nodePublishSecretRef.name")
        yield from checks.follows(names.dns_subdomain, secret.get("name"), f"{path}.name")


# By the source's field. Each takes the source and its path.
STORAGE_SOURCES: Mapping[str, SourceCheck] = {
    "hostPath": _host_path,
    "gcePersistentDisk": _partitioned("pdName"),
    "awsElasticBlockStore": _partitioned("volumeID"),
    "nfs": _nfs,
    "iscsi": _iscsi,
    "glusterfs": requiring("endpoints", "path"),
    "flocker": _flocker,
    "rbd": requiring("monitors", "image"),
    "cinder": _cinder,
    "cephfs": requiring("monitors"),
    "quobyte": _quobyte,
    "fc": _fibre_channel,
    "flexVolume": _flex,
    "azureFile": requiring("secretName", "shareName"),
    "vsphereVolume": requiring("volumePath"),
    "photonPersistentDisk": requiring("pdID"),
    "portworxVolume": requiring("volumeID"),
    "azureDisk": _azure_disk,
    "storageos": _storage_os,
    "scaleIO": requiring("gateway", "system", "volumeName"),
    "csi": _inline_csi,
}
