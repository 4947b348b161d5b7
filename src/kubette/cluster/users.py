"""Who the cluster's own parts are, so that their requests can be told from those of users' code."""

# Each part's user name and user agent. "cluster" is the Python API and the manifests given at start-up.
OWN_USERS = {
    "cluster": ("system:kubette", "kubette"),
    "scheduler": ("system:kube-scheduler", "kube-scheduler"),
    "controllers": ("system:kube-controller-manager", "kube-controller-manager"),
    "node": ("system:kubelet", "kubelet"),
}
OWN_USER_NAMES = frozenset(name for name, _ in OWN_USERS.values())
