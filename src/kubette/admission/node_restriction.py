"""NodeRestriction: holds a kubelet's writes to its own Node, pods, Lease and tokens.

The Node authorizer cannot see the body of a request, so without this plugin one node could bind another's pod to
itself, or label itself to attract pods, and so come to read their Secrets. It runs in the mutating phase, before other
plugins and webhooks add what the node itself may not.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from kubette.api import errors, references
from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Obj, annotations_of, dig, labels_of, namespace_of, uid_of
from kubette.api.pods import MIRROR_ANNOTATION, node_name_of
from kubette.api.requests import NODE_LEASES_NAMESPACE, NODE_USER_PREFIX, Request
from kubette.api.resources import NODES, PODS
from kubette.registry.admission import Attributes, Plugin
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.reader import Reader

_KUBELET_LABELS = frozenset(
    (
        *(f"kubernetes.io/{name}" for name in ("hostname", "os", "arch")),
        *(f"beta.kubernetes.io/{name}" for name in ("instance-type", "os", "arch")),
        *(
            f"{domain}.kubernetes.io/{name}"
            for domain in ("topology", "failure-domain.beta")
            for name in ("zone", "region")
        ),
    )
)
_KUBELET_SIGNERS = ("kubernetes.io/kube-apiserver-client-kubelet", "kubernetes.io/kubelet-serving")
_RESIZE_FIELDS = ("capacity", "conditions", "allocatedResources", "allocatedResourceStatuses")
# What the sources of volumes and of projections refer to.
_REFERRING_SOURCES = {
    "csi": "csidrivers (via CSI volumes)",
    "glusterfs": "endpoints (via glusterFS volumes)",
    "persistentVolumeClaim": "persistentvolumeclaims",
    "ephemeral": "persistentvolumeclaims (via ephemeral volumes)",
    "serviceAccountToken": "serviceaccounts (via projected volumes)",
    "clusterTrustBundle": "clustertrustbundles",
    "podCertificate": "podcertificates",
}
_POD_SUBRESOURCES = (
    "status",
    "eviction",
    "binding",
    "resize",
    "ephemeralcontainers",
    "exec",
    "attach",
    "portforward",
    "proxy",
)

Check = Callable[[str, Attributes], Awaitable[str]]  # from the node's name to why it is refused, or ""


class NodeRestriction(Plugin):
    operations = ("CREATE", "UPDATE", "DELETE", "CONNECT")

    def __init__(self, reader: Reader, authorizer: Authorizer) -> None:
        super().__init__(reader)
        self._authorizer = authorizer
        self._checks: dict[str, Check] = {
            "pods": self._pod,
            **{f"pods/{name}": self._pod_subresource for name in _POD_SUBRESOURCES},
            **dict.fromkeys(("nodes", "nodes/status", "nodes/proxy"), _node),
            **dict.fromkeys(("persistentvolumeclaims", "persistentvolumeclaims/status"), _pvc),
            "serviceaccounts/token": self._token,
            "leases.coordination.k8s.io": _lease,
            "csinodes.storage.k8s.io": _csi_node,
            "resourceslices.resource.k8s.io": _resource_slice,
            "certificatesigningrequests.certificates.k8s.io": _signing_request,
        }
        self.targets = self._checks

    async def mutate(self, attributes: Attributes) -> None:
        request = attributes.request
        if (node := request.user.node_name) is None:
            return
        if not node:
            raise attributes.forbidden(f"could not determine node from user {quote(request.user.name)}")
        target = "/".join(filter(None, (attributes.resource.qualified_name, request.subresource)))
        if why := await self._checks[target](node, attributes):
            raise attributes.forbidden(why)

    async def _pod(self, node: str, attributes: Attributes) -> str:
        who, pod = f"node {quote(node)}", attributes.object
        if attributes.operation == "DELETE":
            own = node_name_of(attributes.old) == node
            return "" if own else f"{who} can only delete pods with spec.nodeName set to itself"
        if attributes.operation != "CREATE":
            return f'unexpected operation "{attributes.operation}", {who} can only create and delete mirror pods'
        if MIRROR_ANNOTATION not in annotations_of(pod):
            return f'pod does not have "{MIRROR_ANNOTATION}" annotation, {who} can only create mirror pods'
        if node_name_of(pod) != node:
            return f"{who} can only create pods with spec.nodeName set to itself"
        if why := await self._mirror_owner(node, pod["metadata"].get("ownerReferences", ())):
            return why
        return next((f"{who} can not create pods that reference {what}" for what in _referred_to(pod)), "")

    async def _mirror_owner(self, node: str, owners: list[Obj]) -> str:
        only = f"node {quote(node)} can only create pods with"
        if len(owners) > 1:
            return f"{only} a single owner reference set to itself"
        if not owners or [owners[0].get(key) for key in ("apiVersion", "kind", "name")] != ["v1", "Node", node]:
            return f"{only} an owner reference set to itself"
        if not owners[0].get("controller"):
            return f"{only} a controller owner reference set to itself"
        if owners[0].get("blockOwnerDeletion"):
            return f"node {quote(node)} must not set blockOwnerDeletion on an owner reference"
        if (stored := await self.reader.look_up("nodes", "", node)) is None:
            raise errors.not_found(replace(NODES, plural="node"), node)
        claimed = owners[0].get("uid", "")
        return "" if claimed == uid_of(stored) else f"node {node} UID mismatch: expected {claimed} got {uid_of(stored)}"

    async def _pod_subresource(self, node: str, attributes: Attributes) -> str:
        subresource, who = attributes.request.subresource, f"node {quote(node)}"
        if subresource == "eviction":
            own = node_name_of(await self._stored_pod(attributes.namespace, attributes.name)) == node
            return "" if own else f"node {node} can only evict pods with spec.nodeName set to itself"
        if subresource != "status":
            return f"unexpected pod subresource \"{subresource}\", only 'status' and 'eviction' are allowed"
        new, old = attributes.object, attributes.old
        if node_name_of(old) != node:
            return f"{who} can only update pod status for pods with spec.nodeName set to itself"
        if labels_of(new) != labels_of(old):
            return f"{who} cannot update labels through pod status"
        if _differs(new, old, "status", "resourceClaimStatuses"):
            return f"{who} cannot update resource claim statues"  # sic
        if _differs(new, old, "status", "extendedResourceClaimStatus"):
            return f"{who} cannot update extended resource claim status"
        return ""

    async def _token(self, node: str, attributes: Attributes) -> str:
        spec = attributes.object["spec"]
        bound = spec.get("boundObjectRef") or EMPTY
        if (bound.get("apiVersion"), bound.get("kind")) != ("v1", "Pod") or not bound.get("name"):
            return "node requested token not bound to a pod"
        if not bound.get("uid"):
            return "node requested token with a pod binding without a uid"
        pod = await self._stored_pod(attributes.namespace, bound["name"])
        if bound["uid"] != uid_of(pod):
            why = f"the UID in the bound object reference ({bound['uid']}) does not match the UID in record"
            return f"{why}. The object might have been deleted and then recreated"
        if node_name_of(pod) != node:
            return "node requested token bound to a pod scheduled on a different node"
        audience, *others = spec.get("audiences") or [""]
        if others:
            return "node may only request 0 or 1 audiences"
        user, verb = attributes.request.user, "request-serviceaccounts-token-audience"
        granted = Request(verb, "", "v1", audience, attributes.namespace, attributes.name, user=user)
        if audience in self._audiences_of(pod) or self._authorizer.decide(granted).allowed:
            return ""
        why = f"{user.name} is not authorized to request tokens for this audience"
        return f"audience {quote(audience)} not found in pod spec volume, {why}"

    def _audiences_of(self, pod: Obj) -> Iterator[str]:
        """Those of its token volumes, and those that the CSI drivers of its volumes ask for."""
        for source in references.projected_sources(pod["spec"]):
            if "serviceAccountToken" in source:
                yield source["serviceAccountToken"].get("audience", "")
        for volume in pod["spec"].get("volumes", ()):
            if driver := self.reader.get("csidrivers.storage.k8s.io", "", self._driver_of(pod, volume)):
                yield from (each["audience"] for each in driver["spec"].get("tokenRequests", ()))

    def _driver_of(self, pod: Obj, volume: Obj) -> str:
        if claim := self.reader.get("persistentvolumeclaims", namespace_of(pod), references.pvc_name(pod, volume)):
            volume = dig(self.reader.get("persistentvolumes", "", claim["spec"].get("volumeName", "")), "spec")
        return dig(volume, "csi", "driver") or ""

    async def _stored_pod(self, namespace: str, name: str) -> Obj:
        if (pod := await self.reader.look_up("pods", namespace, name)) is None:
            raise errors.not_found(replace(PODS, plural="pod"), name)  # upstream's wording
        return pod


def _referred_to(pod: Obj) -> Iterator[str]:
    """The resources whose objects a pod names. A mirror pod may name none."""
    spec = pod["spec"]
    if spec.get("serviceAccountName"):
        yield "serviceaccounts"
    if references.secret_names(pod):
        yield "secrets"
    if references.config_map_names(pod):
        yield "configmaps"
    if spec.get("resourceClaims"):
        yield "resourceclaims"
    for source in (*spec.get("volumes", ()), *references.projected_sources(spec)):
        yield from (_REFERRING_SOURCES[kind] for kind in source if kind in _REFERRING_SOURCES)


async def _node(node: str, attributes: Attributes) -> str:
    who, new, old = f"node {quote(node)}", attributes.object, attributes.old
    if attributes.name != node:
        return f"{who} is not allowed to modify node {quote(attributes.name)}"
    if attributes.operation not in ("CREATE", "UPDATE"):
        return ""
    after, before = labels_of(new), labels_of(old) if old else EMPTY
    changed = (key for key in {*after, *before} if after.get(key) != before.get(key))
    reserved = ", ".join(sorted(filter(_is_reserved, changed)))
    if old is None:
        return reserved and f"{who} is not allowed to set the following labels: {reserved}"
    if _differs(new, old, "spec", "taints"):
        return f"{who} is not allowed to modify taints"
    if _differs(new, old, "metadata", "ownerReferences"):
        return f"{who} is not allowed to modify ownerReferences"
    return reserved and f"is not allowed to modify labels: {reserved}"


def _is_reserved(label: str) -> bool:
    """Whether the label is one of Kubernetes' own that a kubelet does not set, so that pods may trust it."""
    domain = "." + label.rpartition("/")[0]
    kubelets = label in _KUBELET_LABELS or domain.endswith((".kubelet.kubernetes.io", ".node.kubernetes.io"))
    return domain.endswith((".kubernetes.io", ".k8s.io")) and not kubelets


async def _pvc(node: str, attributes: Attributes) -> str:
    if attributes.operation != "UPDATE":
        return f'unexpected operation "{attributes.operation}"'
    if attributes.request.subresource != "status":
        return f"node {quote(node)} may only update PVC status"

    def fixed_part(claim: Obj) -> Obj:
        status = {key: value for key, value in claim.get("status", EMPTY).items() if key not in _RESIZE_FIELDS}
        metadata = {**claim["metadata"], "resourceVersion": "", "managedFields": None}
        return {"metadata": metadata, "spec": claim["spec"], "status": status}

    if fixed_part(attributes.object) == fixed_part(attributes.old):
        return ""
    return f"node {quote(node)} is not allowed to update fields other than status.quantity and status.conditions"


async def _lease(node: str, attributes: Attributes) -> str:
    if attributes.namespace != NODE_LEASES_NAMESPACE:
        return f'can only access leases in the "{NODE_LEASES_NAMESPACE}" system namespace'
    return "" if attributes.name == node else "can only access node lease with the same name as the requesting node"


async def _csi_node(node: str, attributes: Attributes) -> str:
    return "" if attributes.name == node else "can only access CSINode with the same name as the requesting node"


async def _resource_slice(node: str, attributes: Attributes) -> str:
    """An update cannot change a slice's node."""
    if attributes.operation == "UPDATE" or dig(attributes.object or attributes.old, "spec", "nodeName") == node:
        return ""
    return f"can only {attributes.operation.lower()} ResourceSlice with the same NodeName as the requesting node"


async def _signing_request(node: str, attributes: Attributes) -> str:
    if attributes.operation != "CREATE" or attributes.object["spec"]["signerName"] not in _KUBELET_SIGNERS:
        return ""
    from kubette.formats import pem

    try:
        name = pem.common_name(pem.parse_request(attributes.object["spec"]["request"]))
    except ValueError as error:
        return f"unable to parse csr: {error}"
    return "" if name == NODE_USER_PREFIX + node else f"can only create a node CSR with CN={NODE_USER_PREFIX}{node}"


def _differs(new: Obj, old: Obj, *path: str) -> bool:
    return bool((dig(new, *path) or None) != (dig(old, *path) or None))
