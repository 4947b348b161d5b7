"""The Node authorizer, NodeRestriction and bootstrap tokens: upstream's and ours, given the same requests."""

import base64
import itertools
from dataclasses import replace

import pytest

from kubette.api import resources
from kubette.api.objects import uid_of
from kubette.api.requests import AUTHENTICATED, MERGE_PATCH, NODES_GROUP, Request, User
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from tests.support.certificates import signing_request
from tests.support.polling import eventually_equal
from tools.fuzz.answers import ask
from tools.fuzz.session import session

MIRROR = {"kubernetes.io/config.mirror": "hash"}
TOKEN_VOLUME = {"name": "t", "projected": {"sources": [{"serviceAccountToken": {"audience": "vault", "path": "t"}}]}}
STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def pod(name, node, container=None, metadata=None, **spec):
    containers = [{"name": "a", "image": "a", **(container or {})}]
    return {
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"nodeName": node, "containers": containers, **spec},
    }


def resource_slice(name, node):
    pool = {"name": "p", "resourceSliceCount": 1}
    return {"metadata": {"name": name}, "spec": {"driver": "a.example.com", "nodeName": node, "pool": pool}}


class Servers:
    """Upstream and kubette, with a node `own` and a node `other`. Their names are this test's alone."""

    def __init__(self, running):
        self.running, self.namespace = running, running.namespace
        self.own, self.other = f"{self.namespace}-own", f"{self.namespace}-other"
        self.admins = running.upstream, running.kubette
        self.uids, self.cluster_scoped = {}, []

    async def create(self, resource, obj, namespace=None):
        namespace = (namespace or self.namespace) if resource.namespaced else ""
        created = [await admin.call("create", resource, namespace, body=obj) for admin in self.admins]
        self.uids[obj["metadata"]["name"]] = [uid_of(each) for each in created]
        if namespace != self.namespace:
            self.cluster_scoped.append((resource, namespace, obj["metadata"]["name"]))


@pytest.fixture
async def servers(upstream_api):
    async with session(upstream_api.kubeconfig) as running:
        both = Servers(running)
        own, other, namespace = both.own, both.other, both.namespace
        for node in (own, other):
            await both.create(resources.NODES, {"metadata": {"name": node}})
            await both.create(resources.RESOURCE_SLICES, resource_slice(node, node))
            attached = {"attacher": "a", "nodeName": node, "source": {"persistentVolumeName": "a"}}
            await both.create(resources.VOLUME_ATTACHMENTS, {"metadata": {"name": node}, "spec": attached})
        csi = {"driver": own, "volumeHandle": "a"} | {
            f"{use}SecretRef": {"namespace": namespace, "name": use.lower()}
            for use in ("nodeStage", "controllerPublish")
        }
        claim = {"namespace": namespace, "name": "mine"}
        volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": csi, "claimRef": claim}
        await both.create(resources.PERSISTENT_VOLUMES, {"metadata": {"name": own}, "spec": volume})
        driver = {"metadata": {"name": own}, "spec": {"tokenRequests": [{"audience": "driver"}]}}
        await both.create(resources.CSI_DRIVERS, driver)
        pvc = {"metadata": {"name": "mine"}, "spec": {**STORAGE, "volumeName": own}}
        await both.create(resources.PERSISTENT_VOLUME_CLAIMS, pvc)
        await both.create(resources.PERSISTENT_VOLUME_CLAIMS, {"metadata": {"name": "mine-d"}, "spec": pvc["spec"]})
        volumes = [
            TOKEN_VOLUME,
            {"name": "a", "secret": {"secretName": "mine"}},
            {"name": "b", "persistentVolumeClaim": {"claimName": "mine"}},
            {
                "name": "c",
                "projected": {"sources": [{"configMap": {"name": "mine"}}, {"secret": {"name": "projected"}}]},
            },
            {"name": "d", "ephemeral": {"volumeClaimTemplate": {"spec": STORAGE}}},
        ]
        environment = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "env", "key": "a"}}}]}
        extras = {
            "imagePullSecrets": [{"name": "pull"}],
            "resourceClaims": [{"name": "a", "resourceClaimName": "mine"}],
        }
        await both.create(resources.PODS, pod("theirs", other, {"envFrom": [{"secretRef": {"name": "theirs"}}]}))
        mirror = pod("mirror", own, {"envFrom": [{"configMapRef": {"name": "theirs"}}]}, {"annotations": MIRROR})
        await both.create(resources.PODS, mirror)
        await both.create(resources.PODS, pod("mine", own, environment, volumes=volumes, **extras))
        try:
            yield both
        finally:
            for resource, scope, name in both.cluster_scoped:
                await running.upstream.delete(resource, scope, name)


async def reviewed(servers, user, **attributes):
    spec = {"user": user, "groups": [NODES_GROUP], "resourceAttributes": attributes}
    request = Request("create", "authorization.k8s.io", "v1", "subjectaccessreviews", body={"spec": spec})
    statuses = [(await admin.send(request)).body["status"] for admin in servers.admins]
    return [{key: status.get(key) for key in ("allowed", "reason")} for status in statuses]


async def test_the_authorizer_decides_as_upstreams_does(servers):
    own, other, namespace = servers.own, servers.other, servers.namespace
    user = f"system:node:{own}"
    for resource, name in (("secrets", "nodestage"), ("secrets", "mine")):  # upstream reads informers
        await eventually_equal(
            lambda: reviewed(servers, user, verb="get", resource=resource, namespace=namespace, name=name)  # noqa: B023
        )
    related = ["", "mine", "theirs"]
    targets = {
        ("", "secrets", namespace): [*related, "env", "pull", "projected", "nodestage", "controllerpublish"],
        ("", "secrets", ""): ["mine"],
        ("", "secrets", "default"): ["mine"],
        ("", "configmaps", namespace): related,
        ("", "persistentvolumeclaims", namespace): [*related, "mine-d"],
        ("", "persistentvolumeclaims/status", namespace): related,
        ("", "persistentvolumes", ""): [own, other],
        ("", "serviceaccounts", namespace): ["default", "theirs"],
        ("", "serviceaccounts/token", namespace): ["", "default", "theirs"],
        ("", "nodes", ""): ["", own, other],
        ("", "pods", namespace): [*related, "mirror"],
        **{("", name, namespace): ["mine"] for name in ("pods/status", "pods/eviction", "pods/exec", "pods/log")},
        **{("", name, ""): [own] for name in ("nodes/status", "nodes/proxy", "services", "endpoints", "events")},
        ("apps", "deployments", namespace): [""],
        ("events.k8s.io", "events", namespace): [""],
        ("node.k8s.io", "runtimeclasses", ""): [""],
        ("authentication.k8s.io", "tokenreviews", ""): [""],
        ("certificates.k8s.io", "certificatesigningrequests", ""): [""],
        ("certificates.k8s.io", "certificatesigningrequests/approval", ""): ["a"],
        ("coordination.k8s.io", "leases", "kube-node-lease"): [own, other],
        ("coordination.k8s.io", "leases", "kube-system"): [own],
        ("resource.k8s.io", "resourceclaims", namespace): related,
        ("resource.k8s.io", "resourceslices", ""): ["", own, other],
        **{("storage.k8s.io", name, ""): [own, other] for name in ("csinodes", "csidrivers", "volumeattachments")},
    }
    verbs = ("get", "list", "watch", "create", "patch", "delete", "deletecollection")
    asked = [
        {"verb": verb, "group": group, "namespace": scope, "name": name}
        | dict(zip(("resource", "subresource"), target.split("/"), strict=False))
        for (group, target, scope), names in targets.items()
        for name, verb in itertools.product(names, verbs)
    ]
    selectors = [{"rawSelector": f"spec.nodeName{term}"} for term in (f"={own}", f"={other}", f"!={other}")]
    selectors += [
        {"requirements": [{"key": "spec.nodeName", "operator": "In", "values": values}]}
        for values in ([own], [own, other])
    ]
    for selector, verb in itertools.product(selectors, ("get", "list", "deletecollection")):
        asked.append({"verb": verb, "resource": "pods", "fieldSelector": selector})
        asked.append(
            {"verb": verb, "group": "resource.k8s.io", "resource": "resourceslices", "fieldSelector": selector}
        )
    answers = [(each, *await reviewed(servers, user, **each)) for each in asked]
    assert [each for each in answers if each[1] != each[2]] == []
    assert 50 < sum(theirs["allowed"] for _, theirs, _ in answers) < len(answers) / 2
    for stranger in ("system:node:", own):
        theirs, ours = await reviewed(servers, stranger, verb="get", resource="services")
        assert ours == theirs
        assert not ours["allowed"]


def writes(servers, side):
    """What the node tries, with the code that it should get. `side` picks one server's UIDs."""
    own, other, namespace = servers.own, servers.other, servers.namespace
    uids = {name: each[side] for name, each in servers.uids.items()}
    owner = {"apiVersion": "v1", "kind": "Node", "name": own, "uid": servers.node_uids[side], "controller": True}

    def request(verb, resource, name="", body=None, subresource="", scope=namespace):
        place = resource.group, resource.version, resource.plural, scope if resource.namespaced else ""
        patch_type = MERGE_PATCH if verb == "patch" else ""
        return Request(verb, *place, name, subresource, body, {"dryRun": "All"}, patch_type)

    def mirror(node=own, owners=(owner,), container=None, **spec):
        metadata = {"annotations": MIRROR, "ownerReferences": list(owners)}
        return request("create", resources.PODS, body=pod("static", node, container, metadata, **spec))

    def token(name="mine", audiences=(), **changes):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uids.get(name, "a")} | changes
        spec = {"boundObjectRef": bound, "audiences": list(audiences)}
        return request("create", resources.SERVICE_ACCOUNTS, "default", {"spec": spec}, "token")

    def labelled(*keys):
        return request("patch", resources.NODES, own, {"metadata": {"labels": dict.fromkeys(keys, "a")}})

    def certificate(name):
        body = signing_request("kubernetes.io/kube-apiserver-client-kubelet", f"CN=system:node:{name},O=system:nodes")
        return request("create", resources.CERTIFICATE_SIGNING_REQUESTS, body=body)

    yield 201, mirror()
    yield 403, request("create", resources.PODS, body=pod("plain", own))
    yield 403, mirror(other)
    for owners in ([], [owner, {**owner, "uid": "b", "controller": False}]):
        yield 403, mirror(owners=owners)
    for change in ({"name": other}, {"controller": False}, {"blockOwnerDeletion": True}, {"uid": "wrong"}):
        yield 403, mirror(owners=[owner | change])
    yield 403, mirror(container={"envFrom": [{"configMapRef": {"name": "a"}}]})
    yield 403, mirror(resourceClaims=[{"name": "a", "resourceClaimName": "a"}])
    for source in (
        {"persistentVolumeClaim": {"claimName": "a"}},
        {"csi": {"driver": "a"}},
        {"ephemeral": {"volumeClaimTemplate": {"spec": STORAGE}}},
    ):
        yield 403, mirror(volumes=[{"name": "a", **source}])
    for code, name in ((200, "mine"), (403, "theirs"), (404, "absent")):
        yield code, request("delete", resources.PODS, name)
        yield code, request("patch", resources.PODS, name, {"status": {"message": "a"}}, "status")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        yield 201 if code == 200 else code, request("create", resources.PODS, name, eviction, "eviction")
    for patch in ({"metadata": {"labels": {"a": "b"}}}, {"status": {"resourceClaimStatuses": [{"name": "a"}]}}):
        yield 403, request("patch", resources.PODS, "mine", patch, "status")
    yield 200, labelled("a", "example.com/a", "kubernetes.io/os", "node.kubernetes.io/a", "a.kubelet.kubernetes.io/b")
    yield 403, labelled("node-role.kubernetes.io/a", "node-restriction.kubernetes.io/a", "k8s.io/a", "notk8s.io/a")
    yield 403, request("patch", resources.NODES, own, {"spec": {"taints": None}})
    yield 403, request("patch", resources.NODES, own, {"metadata": {"ownerReferences": [owner]}})
    yield 403, request("patch", resources.NODES, other, {"status": {"phase": "Running"}}, "status")
    yield 403, request("create", resources.NODES, body={"metadata": {"name": "new"}})
    yield 403, request("create", resources.NODES, body={"metadata": {"name": own, "labels": {"kubernetes.io/a": "b"}}})
    for code, status in ((200, {"capacity": {"storage": "2Gi"}}), (403, {"phase": "Lost"})):
        yield code, request("patch", resources.PERSISTENT_VOLUME_CLAIMS, "mine", {"status": status}, "status")
    for code, name in ((201, own), (403, other)):
        yield code, request("create", resources.LEASES, body={"metadata": {"name": name}}, scope="kube-node-lease")
        yield code, request("create", resources.CSI_NODES, body={"metadata": {"name": name}, "spec": {"drivers": []}})
        yield code, request("create", resources.RESOURCE_SLICES, body=resource_slice("new", name))
        yield code, certificate(name)
    for audiences in ([], ["vault"], ["driver"]):
        yield 201, token(audiences=audiences)
    for refused in (token("theirs"), token(kind="Secret"), token(uid=""), token(uid="wrong")):
        yield 403, refused
    yield 403, token(audiences=["elsewhere"])
    yield 403, token(audiences=["vault", "driver"])
    yield 404, token("absent")


async def test_a_nodes_writes_are_restricted_as_upstream(servers, upstream_api):
    registry, name = servers.running.registry, f"system:node:{servers.own}"
    servers.node_uids = [uid_of(await admin.get(resources.NODES, "", servers.own)) for admin in servers.admins]
    headers = [("Impersonate-User", name), ("Impersonate-Group", NODES_GROUP)]
    theirs = HttpClient(replace(load_connection(upstream_api.kubeconfig), headers=headers), registry.scope)
    ours = registry.client(User(name, (NODES_GROUP, AUTHENTICATED)))
    try:
        for (code, sent), (_, request) in zip(writes(servers, 0), writes(servers, 1), strict=True):

            async def answers(sent=sent, request=request):
                # Upstream ends one refusal with a diff of Go values.
                return [
                    (await ask(*each)).summary.partition(".conditions: ")[0].removesuffix(".conditions")
                    for each in ((theirs, sent), (ours, request))
                ]

            await eventually_equal(answers)
            assert (await answers())[1].startswith(str(code)), request
    finally:
        await theirs.close()


async def test_bootstrap_tokens_are_judged_as_upstream(servers):
    valid = {"token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"}
    variants = [
        {"token-secret": "fedcba9876543210"},
        {"token-id": "others"},
        {"usage-bootstrap-authentication": "false"},
        {"expiration": "2001-01-01T00:00:00Z"},
        {"expiration": "tomorrow"},
        {"auth-extra-groups": "system:masters"},
        {"type": "Opaque"},
        {"expiration": "2999-01-01T00:00:00Z", "auth-extra-groups": "system:bootstrappers:b,system:bootstrappers:a"},
        {},
    ]
    for index, variant in enumerate(variants):
        data = {"token-id": f"token{index}", **valid, **variant}
        secret = {"metadata": {"name": f"bootstrap-token-token{index}"}}
        secret["type"] = data.pop("type", "bootstrap.kubernetes.io/token")
        secret["data"] = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
        await servers.create(resources.SECRETS, secret, "kube-system")

    async def users():
        bodies = [{"spec": {"token": f"token{index}.{valid['token-secret']}"}} for index in range(len(variants))]
        return [
            [(await admin.call("create", resources.TOKEN_REVIEWS, body=body))["status"].get("user") for body in bodies]
            for admin in servers.admins
        ]

    await eventually_equal(users)
    assert [bool(user) for user in (await users())[1]] == [False] * 7 + [True] * 2
