"""What test suites expect to find in a kind cluster: pods in kube-system, and kubeadm's administrator.

The pods have a script, so every runtime simulates them and pulls none of their images.
"""

from __future__ import annotations

from collections.abc import Iterator

from kubette.api.objects import Obj, name_of, uid_of
from kubette.api.pods import MIRROR_ANNOTATION
from kubette.api.schema_data import KUBERNETES_VERSION
from kubette.formats.files import Document
from kubette.node.runtimes.simulated.script import ANNOTATION

ADMIN, ADMINS = "kubernetes-admin", "kubeadm:cluster-admins"
_NAMESPACE, _RBAC = "kube-system", "rbac.authorization.k8s.io"
_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_IMAGES = {
    "coredns": "registry.k8s.io/coredns/coredns:v1.12.1",
    "etcd": "registry.k8s.io/etcd:3.6.4-0",
    "kindnet": "docker.io/kindest/kindnetd:v20250512-df8de77b",
}
_ON_THE_HOST = {
    "hostNetwork": True,
    "priorityClassName": "system-node-critical",
    "tolerations": [{"operator": "Exists"}],
}


def documents(first_node: Obj | None) -> list[Document]:
    return [Document("--like kind", 0, obj) for obj in _objects(first_node)]


def _objects(node: Obj | None) -> Iterator[Obj]:
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ADMINS},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": ADMINS}],
    }
    dns = _template("coredns", {"k8s-app": "kube-dns"}, {"priorityClassName": "system-cluster-critical"})
    workloads = {"coredns": ("Deployment", {"replicas": 2, "template": dns})}
    for name in ("kindnet", "kube-proxy"):
        workloads[name] = "DaemonSet", {"template": _template(name, {"k8s-app": name}, _ON_THE_HOST)}
    for name, (kind, spec) in workloads.items():
        yield _workload(name, kind, spec)
    if node:
        yield from (_mirror_pod(name, node) for name in _CONTROL_PLANE)


def _template(name: str, labels: Obj, spec: Obj) -> Obj:
    container = {"name": name, "image": _IMAGES.get(name, f"registry.k8s.io/{name}:{KUBERNETES_VERSION}")}
    script = f"{{seconds: forever, logs: [kubette simulates {name}.]}}"
    return {
        "metadata": {"labels": labels, "annotations": {ANNOTATION: script}},
        "spec": {"containers": [container], "automountServiceAccountToken": False, **spec},
    }


def _workload(name: str, kind: str, spec: Obj) -> Obj:
    labels = spec["template"]["metadata"]["labels"]
    metadata = {"namespace": _NAMESPACE, "name": name, "labels": labels}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": metadata,
        "spec": {"selector": {"matchLabels": labels}, **spec},
    }


def _mirror_pod(name: str, node: Obj) -> Obj:
    """As a mirror pod, `kubectl drain` passes over it."""
    pod = _template(name, {"component": name, "tier": "control-plane"}, {**_ON_THE_HOST, "nodeName": name_of(node)})
    owner = {"apiVersion": "v1", "kind": "Node", "name": name_of(node), "uid": uid_of(node), "controller": True}
    metadata = {
        "namespace": _NAMESPACE,
        "name": f"{name}-{name_of(node)}",
        "labels": pod["metadata"]["labels"],
        "annotations": {**pod["metadata"]["annotations"], MIRROR_ANNOTATION: name},
        "ownerReferences": [owner],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
