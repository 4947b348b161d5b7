"""Lets kubelets join a cluster: a bootstrap token, and the role bindings that get their certificates approved."""

from __future__ import annotations

import secrets
import string
from urllib.parse import urlsplit

from kubette.api import bootstrap_tokens
from kubette.api.client import Client
from kubette.api.objects import dig
from kubette.api.requests import NODES_GROUP
from kubette.api.resources import CLUSTER_ROLE_BINDINGS, ENDPOINTS, SECRETS
from kubette.api.times import timestamp
from kubette.formats.urls import is_loopback
from kubette.kinds.bootstrap import KUBERNETES_IP

# As with kubeadm, only tokens that name this group may join nodes.
GROUP = f"{bootstrap_tokens.GROUP}:kubette:default-node-token"
_APPROVAL = "system:certificates.k8s.io:certificatesigningrequests"
_BINDINGS = {
    "kubette:kubelet-bootstrap": ("system:node-bootstrapper", GROUP),
    "kubette:node-autoapprove-bootstrap": (f"{_APPROVAL}:nodeclient", GROUP),
    "kubette:node-autoapprove-certificate-rotation": (f"{_APPROVAL}:selfnodeclient", NODES_GROUP),
}


async def create_node_token(client: Client, expiry: float | None) -> str:
    for name, (role, group) in _BINDINGS.items():
        binding = {
            "apiVersion": CLUSTER_ROLE_BINDINGS.api_version,
            "kind": CLUSTER_ROLE_BINDINGS.kind,
            "metadata": {"name": name},
            "roleRef": {"apiGroup": CLUSTER_ROLE_BINDINGS.group, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": CLUSTER_ROLE_BINDINGS.group, "kind": "Group", "name": group}],
        }
        await client.apply(CLUSTER_ROLE_BINDINGS, binding, manager="kubette")
    token_id, token_secret = _random_text(6), _random_text(16)
    fields = {
        "description": "Made by kubette join-config.",
        "token-id": token_id,
        "token-secret": token_secret,
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": GROUP,
        **({} if expiry is None else {"expiration": timestamp(expiry)}),
    }
    metadata = {"namespace": bootstrap_tokens.NAMESPACE, "name": bootstrap_tokens.NAME_PREFIX + token_id}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": bootstrap_tokens.SECRET_TYPE}
    await client.create(SECRETS, {**secret, "stringData": fields})
    return f"{token_id}.{token_secret}"


async def url_for_nodes(client: Client, url: str) -> str:
    """The URL, unless it is on loopback and the server advertises an address that other machines can reach."""
    if not is_loopback(urlsplit(url).hostname):
        return url
    for subset in dig(await client.find(ENDPOINTS, "default", "kubernetes"), "subsets") or ():
        for address in (each["ip"] for each in subset.get("addresses", ())):
            if address != KUBERNETES_IP:
                return f"https://{f'[{address}]' if ':' in address else address}:{subset['ports'][0]['port']}"
    return url


def _random_text(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))
