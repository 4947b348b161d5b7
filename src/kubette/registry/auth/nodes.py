"""The Node authorizer: what a kubelet may do without any role binding.

A node may read an object only if a pod that is bound to it needs that object. Writes are allowed by resource here,
and the NodeRestriction admission plugin, which sees their bodies, holds them to the node's own objects.
"""

from __future__ import annotations

from collections.abc import Iterator

from kubette.api import references, selectors
from kubette.api.errors import quote
from kubette.api.objects import Key, Obj, annotations_of, dig, key_of, name_of
from kubette.api.pods import MIRROR_ANNOTATION, node_name_of
from kubette.api.requests import NODE_LEASES_NAMESPACE, Request
from kubette.store import Cache, Change

_READ, _CHANGE = ("get", "list", "watch"), ("update", "patch")
# The verbs that every node has on every object of a resource.
_COMMON = {
    "tokenreviews.authentication.k8s.io": ("create",),
    "subjectaccessreviews.authorization.k8s.io": ("create",),
    "localsubjectaccessreviews.authorization.k8s.io": ("create",),
    "certificatesigningrequests.certificates.k8s.io": ("create", *_READ),
    "csidrivers.storage.k8s.io": _READ,
    "runtimeclasses.node.k8s.io": _READ,
    "services": _READ,
    "endpoints": ("get",),
    "events": ("create", *_CHANGE),
    "nodes": ("create", *_CHANGE),
    "nodes/status": _CHANGE,
    "pods": ("create", "delete"),
    "pods/status": _CHANGE,
    "pods/eviction": ("create",),
}
_PVCS, _PVS = "persistentvolumeclaims", "persistentvolumes"
_ATTACHMENTS, _CLAIMS = "volumeattachments.storage.k8s.io", "resourceclaims.resource.k8s.io"
_SLICES = "resourceslices.resource.k8s.io"
_CSI_SECRETS = ("nodePublishSecretRef", "nodeStageSecretRef", "nodeExpandSecretRef")  # not the controller's
ALLOWED = None


class NodeAuthorizer:
    def __init__(self, cache: Cache) -> None:
        """It follows pods from now on, so make it only once a node asks."""
        self._cache = cache
        self._pods: dict[str, dict[Key, Obj]] = {}  # by node
        for pod in cache.list("pods"):
            self._add(pod)
        cache.observe("pods", self._pod_changed)

    def refusal(self, node: str, request: Request) -> str | None:
        """None if the node may make the request. Otherwise the reason, which may be empty."""
        if not node:
            return f"unknown node for user {quote(request.user.name)}"
        resource = f"{request.plural}.{request.group}" if request.group else request.plural
        verb, subresource = request.verb, request.subresource
        if verb in _COMMON.get(f"{resource}/{subresource}" if subresource else resource, ()):
            return ALLOWED
        match resource:
            case "nodes" if verb in _READ and not subresource:
                other = f"'{request.name}'" if request.name else "all nodes"
                why = f"node '{node}' cannot read {other}, only its own Node object"
                return ALLOWED if request.name == node else why
            case "pods" if verb in _READ and not subresource:
                if verb != "get" and _selects(request, node):
                    return ALLOWED
                if verb != "get" and not request.name:
                    return "can only list/watch pods with spec.nodeName field selector"
                return self._unless_related(node, resource, request)
            case "leases.coordination.k8s.io":
                return _lease_refusal(node, request)
            case "csinodes.storage.k8s.io":
                return _csi_node_refusal(node, request)
            case "resourceslices.resource.k8s.io":
                return self._slice_refusal(node, request)
            case "secrets" | "configmaps" | "serviceaccounts":
                return _misuse(resource, request) or self._unless_related(node, resource, request)
            case _ if resource in (_PVCS, _PVS, _ATTACHMENTS, _CLAIMS):
                return _misuse(resource, request) or self._unless_related(node, resource, request)
        return ""

    def _slice_refusal(self, node: str, request: Request) -> str | None:
        if request.subresource:
            return "cannot authorize ResourceSlice subresources"
        if request.verb in ("list", "watch", "deletecollection"):
            why = "can only list/watch/deletecollection resourceslices with nodeName field selector"
            return ALLOWED if _selects(request, node) else why
        if request.verb in ("get", *_CHANGE, "delete"):
            return self._unless_related(node, _SLICES, request)
        verbs = "get, watch, list, create, update, patch, delete, deletecollection"
        why = f"only the following verbs are allowed for a ResourceSlice: {verbs}"
        return ALLOWED if request.verb == "create" else why

    def _unless_related(self, node: str, resource: str, request: Request) -> str | None:
        if not request.name:
            return "No Object name found"
        key = request.namespace, request.name
        if resource in ("pods", _ATTACHMENTS, _SLICES):
            related = dig(self._cache.get(resource, *key), "spec", "nodeName") == node
        else:
            # A node writes its own mirror pods, so they must not give it anything.
            pods = (pod for pod in self._pods.get(node, {}).values() if MIRROR_ANNOTATION not in annotations_of(pod))
            related = any(key in self._needed_by(pod, resource) for pod in pods)
        return ALLOWED if related else f"no relationship found between node '{node}' and this object"

    def _needed_by(self, pod: Obj, resource: str) -> Iterator[Key]:
        namespace, spec = key_of(pod)[0], pod["spec"]
        names: list[str] = []
        if resource == "secrets":
            names = references.secret_names(pod)
            yield from (key for volume in self._volumes_of(pod) for key in _secrets_of(volume, namespace))
        elif resource == "configmaps":
            names = references.config_map_names(pod)
        elif resource == "serviceaccounts":
            names = [spec.get("serviceAccountName", "")]
        elif resource == _PVCS:
            names = references.pvc_names(pod)
        elif resource == _PVS:
            yield from (("", name_of(volume)) for volume in self._volumes_of(pod))
        elif resource == _CLAIMS:
            generated = dig(pod, "status", "resourceClaimStatuses") or ()
            extended = dig(pod, "status", "extendedResourceClaimStatus") or {}
            names = [
                each.get("resourceClaimName", "") for each in (*spec.get("resourceClaims", ()), *generated, extended)
            ]
        yield from ((namespace, name) for name in names)

    def _volumes_of(self, pod: Obj) -> Iterator[Obj]:
        """The PVs that are bound to the pod's PVCs. Anyone may name a PV in a PVC, so the PV must name the PVC too."""
        namespace = key_of(pod)[0]
        for name in references.pvc_names(pod):
            bound = dig(self._cache.get(_PVCS, namespace, name), "spec", "volumeName")
            if bound and (volume := self._cache.get(_PVS, "", bound)):
                claim = volume["spec"].get("claimRef", {})
                if (claim.get("namespace"), claim.get("name")) == (namespace, name):
                    yield volume

    def _add(self, pod: Obj) -> None:
        if node := node_name_of(pod):
            self._pods.setdefault(node, {})[key_of(pod)] = pod

    def _pod_changed(self, change: Change) -> None:
        if change.previous and (node := node_name_of(change.previous)):
            del self._pods[node][change.key]
            if not self._pods[node]:
                del self._pods[node]
        if change.type != "DELETED":
            self._add(change.object)


def _misuse(resource: str, request: Request) -> str:
    """Why no node may do this to such an object, even to one of its own pods'."""
    verb, subresource = request.verb, request.subresource
    if resource in ("secrets", "configmaps"):
        checks = [
            (verb in _READ, "can only read resources of this type"),
            (not subresource, "cannot read subresource"),
            (bool(request.namespace), "can only read namespaced object of this type"),
        ]
    elif resource == "serviceaccounts" and (verb, subresource) != ("get", ""):
        checks = [
            (verb == "create" and bool(request.name), "can only create tokens for individual service accounts"),
            (subresource == "token", "can only create token subresource of serviceaccount"),
        ]
    elif (resource, subresource) == (_PVCS, "status"):
        checks = [(verb in _CHANGE, "can only get/update/patch this type")]
    else:
        checks = [
            (verb == "get", "can only get individual resources of this type"),
            (not subresource, "cannot get subresource"),
        ]
    return next((why for passed, why in checks if not passed), "")


def _lease_refusal(node: str, request: Request) -> str | None:
    if request.verb not in ("get", "create", *_CHANGE, "delete"):
        return "can only get, create, update, patch, or delete a node lease"
    if request.namespace != NODE_LEASES_NAMESPACE:
        return f'can only access leases in the "{NODE_LEASES_NAMESPACE}" system namespace'
    own = request.verb == "create" or request.name == node
    return ALLOWED if own else "can only access node lease with the same name as the requesting node"


def _csi_node_refusal(node: str, request: Request) -> str | None:
    if request.verb not in ("get", "create", *_CHANGE, "delete"):
        return "can only get, create, update, patch, or delete a CSINode"
    if request.subresource:
        return "cannot authorize CSINode subresources"
    own = request.verb == "create" or request.name == node
    return ALLOWED if own else "can only access CSINode with the same name as the requesting node"


def _selects(request: Request, node: str) -> bool:
    try:
        return ("spec.nodeName", True, node) in selectors.parse_fields(request.options.get("fieldSelector", ""))
    except ValueError:
        return False


def _secrets_of(volume: Obj, claim_namespace: str) -> Iterator[Key]:
    """Those that a kubelet needs to mount the PV."""
    for kind, source in volume["spec"].items():
        if kind == "azureFile":
            yield source.get("secretNamespace") or claim_namespace, source["secretName"]
        elif isinstance(source, dict) and kind != "capacity":
            for reference in filter(None, map(source.get, _CSI_SECRETS if kind == "csi" else ("secretRef",))):
                yield reference.get("namespace") or claim_namespace, reference.get("name", "")
