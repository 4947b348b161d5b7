"""Defaults of pods, and of every type that a pod spec can hold."""

import functools
import re
from typing import Any

from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, with_value
from kubette.kinds.core import persistent_volume_claim_spec
from kubette.kinds.core.pod import storage_sources
from kubette.kinds.core.pod.resources import combine_quantities, is_pod_level_resource
from kubette.registry.decoding import Defaults

# Init containers once lived in these annotations. They are dropped, so that nothing acts on them.
_RETIRED_ANNOTATIONS = {
    f"pod.{stage}.kubernetes.io/init-container{ending}" for stage in ("alpha", "beta") for ending in ("s", "-statuses")
}
_PART = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST_PART = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_IMAGE = re.compile(
    rf"(?:(?P<host>{_HOST_PART}(?:\.{_HOST_PART})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?/)?(?P<name>{_PART}(?:/{_PART})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?P<digest>@sha256:[0-9a-f]{64}|@sha384:[0-9a-f]{96}|@sha512:[0-9a-f]{128})?",
    re.ASCII,
)
_MAX_IMAGE_NAME = 255

DEFAULTS = Defaults(
    {
        "core.v1.ContainerPort": {"protocol": "TCP"},
        "core.v1.Probe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
        "core.v1.HTTPGetAction": {"path": "/", "scheme": "HTTP"},
        "core.v1.GRPCAction": {"service": ""},
        "core.v1.ObjectFieldSelector": {"apiVersion": "v1"},
        "core.v1.FileKeySelector": {"optional": False},
        "core.v1.SecretVolumeSource": {"defaultMode": 0o644},
        "core.v1.ConfigMapVolumeSource": {"defaultMode": 0o644},
        "core.v1.DownwardAPIVolumeSource": {"defaultMode": 0o644},
        "core.v1.ProjectedVolumeSource": {"defaultMode": 0o644},
        "core.v1.ServiceAccountTokenProjection": {"expirationSeconds": 3600},
        "core.v1.ISCSIVolumeSource": {"iscsiInterface": "default"},
        "core.v1.RBDVolumeSource": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
        "core.v1.ScaleIOVolumeSource": {"storageMode": "ThinProvisioned", "fsType": "xfs"},
    },
    embeds=[storage_sources.DEFAULTS, persistent_volume_claim_spec.DEFAULTS],
)


@functools.lru_cache(maxsize=256)
def _means_latest(image: str) -> bool:
    """Whether this is a well-formed reference to the tag "latest", or to neither a tag nor a digest."""
    if (
        len(image) > 2 * _MAX_IMAGE_NAME
        or not (parts := _IMAGE.fullmatch(image))
        or re.fullmatch("[a-f0-9]{64}", image)
    ):
        return False
    implied = "" if parts["host"] else "library/"
    if len(implied + parts["name"]) > _MAX_IMAGE_NAME:
        return False
    return parts["tag"] == "latest" or not (parts["tag"] or parts["digest"])


@DEFAULTS.of("core.v1.Container", "core.v1.EphemeralContainer")
def _container(container: dict[str, Any]) -> None:
    if "imagePullPolicy" not in container:
        container["imagePullPolicy"] = "Always" if _means_latest(container.get("image", "")) else "IfNotPresent"
    container.setdefault("terminationMessagePath", "/dev/termination-log")
    container.setdefault("terminationMessagePolicy", "File")


@DEFAULTS.of("core.v1.Volume")
def _volume(volume: dict[str, Any]) -> None:
    if len(volume) == 1:
        volume["emptyDir"] = {}


@DEFAULTS.of("core.v1.PodSpec")
def _pod_spec(spec: dict[str, Any]) -> None:
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec["serviceAccountName"] = spec["serviceAccount"] = account
    spec.setdefault("restartPolicy", "Always")
    spec.setdefault("terminationGracePeriodSeconds", 30)
    spec.setdefault("dnsPolicy", "ClusterFirst")
    spec.setdefault("securityContext", {})
    spec.setdefault("schedulerName", "default-scheduler")


@DEFAULTS.of("core.v1.PodStatus")
def _pod_status(status: dict[str, Any]) -> None:
    # Where the two disagree the older, single field wins.
    listed = status["podIPs"][0]["ip"] if "podIPs" in status else None
    if "podIP" not in status:
        if listed:
            status["podIP"] = listed
    elif status["podIP"] != listed:
        status["podIPs"] = [{"ip": status["podIP"]}]


@DEFAULTS.of("core.v1.PodTemplateSpec")
def _drop_retired_annotations(pod: dict[str, Any]) -> None:
    annotations = pod["metadata"].get("annotations")
    if annotations and not _RETIRED_ANNOTATIONS.isdisjoint(annotations):
        kept = {key: value for key, value in annotations.items() if key not in _RETIRED_ANNOTATIONS}
        pod["metadata"] = with_value(pod["metadata"], ("annotations",), kept or None)


@DEFAULTS.of("core.v1.Pod")
def _pod(pod: dict[str, Any]) -> None:
    """These apply to a pod and not to a template, so that a workload's spec stays as it was written."""
    _drop_retired_annotations(pod)
    spec = pod["spec"]
    if "enableServiceLinks" not in spec:
        pod["spec"] = _shared_spec(spec)
    elif not _is_complete(spec):
        pod["spec"] = _completed_spec(spec)


def _is_complete(spec: Obj) -> bool:
    """A quick test that a stored pod nearly always passes."""
    if "hostNetwork" in spec or "resources" in spec or spec["terminationGracePeriodSeconds"] < 0:
        return False
    return not any(map(_lacks_requests, (*(spec["containers"] or ()), *spec.get("initContainers", ()))))


def _lacks_requests(container: Obj) -> bool:
    resources = container["resources"]
    return "limits" in resources and not resources["limits"].keys() <= resources.get("requests", EMPTY).keys()


def _completed_spec(spec: Obj) -> Obj:
    completed = {"enableServiceLinks": True, **spec}
    for key in ("initContainers", "containers"):
        if spec.get(key):
            completed[key] = [_completed_container(each, spec) for each in spec[key]]
    if spec["terminationGracePeriodSeconds"] < 0:
        completed["terminationGracePeriodSeconds"] = 1
    if spec.get("resources"):
        completed["resources"] = _completed_pod_resources(completed)
    return spec if completed == spec else completed


_shared_spec = by_identity(_completed_spec)


def _completed_container(container: Obj, spec: Obj) -> Obj:
    if _lacks_requests(container):
        resources = container["resources"]
        container = with_value(
            container, ("resources", "requests"), resources["limits"] | resources.get("requests", {})
        )
    if "hostNetwork" in spec and "ports" in container:
        ports = [
            {"hostPort": port["containerPort"], **port} if port["containerPort"] else port
            for port in container["ports"]
        ]
        container = {**container, "ports": ports}
    return container


def _completed_pod_resources(spec: Obj) -> Obj:
    resources: Obj = spec["resources"]
    limits, requests = dict(resources.get("limits", ())), dict(resources.get("requests", ()))
    if not limits and not requests:
        return resources
    for name, amount in combine_quantities(spec, "limits").items():
        if name.startswith("hugepages-") and name not in requests:
            limits.setdefault(name, amount)
    if not limits:
        return resources
    for name, amount in combine_quantities(spec, "requests").items():
        if name in ("cpu", "memory"):
            requests.setdefault(name, amount)
    requests = {name: amount for name, amount in limits.items() if is_pod_level_resource(name)} | requests
    return with_value({**resources, "limits": limits}, ("requests",), requests or None)
