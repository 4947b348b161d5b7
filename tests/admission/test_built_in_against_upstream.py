"""The default admission plugins and RBAC, upstream's and ours, given the same requests.

Upstream's plugins read lagging caches, so each story first waits until its set-up has taken effect there.
"""

from kubette.api import resources
from kubette.api.requests import AUTHENTICATED, Request, User
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from kubette.client.http import HttpClient
from kubette.client.kubeconfig import load_connection
from tests.support.polling import eventually
from tools.fuzz.answers import ask

RBAC = "rbac.authorization.k8s.io"


def named(name="a", **fields):
    return {"metadata": {"name": name}, **fields}


def pod(*containers, name="a", **spec):
    listed = [{"name": f"c{index}", "image": "a", **each} for index, each in enumerate(containers or [{}])]
    return named(name, spec={"containers": listed, **spec})


def needs(requests=None, **limits):
    return {"resources": {"requests": requests, "limits": limits}}


def claim(size, name="a", **spec):
    return named(name, spec={"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec})


async def codes(both, resource, *bodies):
    return [(await both("create", resource, body=body, dryRun="All")).code for body in bodies]


async def test_limit_ranges(both):
    limits = [
        {"type": "Container", "min": {"cpu": "50m"}, "max": {"cpu": "2"}, "maxLimitRequestRatio": {"cpu": "4"}},
        {"type": "Pod", "max": {"cpu": "3", "memory": "1Gi"}},
        {"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}, "max": {"storage": "5Gi"}},
    ]
    await both("create", resources.LIMIT_RANGES, body=named(spec={"limits": limits}))
    await both.until_agreed("create", PODS, body=pod())
    small = needs({"cpu": "250m"}, cpu="1", memory="1Mi")
    assert await codes(
        both,
        PODS,
        pod(needs(memory="1Mi"), initContainers=[{"name": "i", "image": "a"}]),
        pod(small, small, small),
        pod(small, small, small, small),
        pod(needs({"cpu": "10m"}, cpu="2500m", memory="2Gi")),
        pod(needs({"cpu": "0"}, cpu="1", memory="1Mi")),
    ) == [201, 201, 403, 403, 403]
    assert await codes(both, PERSISTENT_VOLUME_CLAIMS, *map(claim, ("1Mi", "2Gi", "6Gi"))) == [403, 201, 403]


async def test_quotas(both):
    hard = {"pods": "2", "requests.cpu": "1", "limits.memory": "1Gi", "services.nodeports": "1", "count/secrets": "1"}
    await both("create", resources.RESOURCE_QUOTAS, body=named(spec={"hard": hard}))
    used = {name: "0" for name in hard if name != "count/secrets"}
    await both("patch", resources.RESOURCE_QUOTAS, "a", "status", {"status": {"hard": hard, "used": used}})
    await both.until_agreed("create", PODS, body=pod({}, {}))
    half = needs({"cpu": "600m"}, memory="512Mi")
    assert (await both("create", PODS, body=pod(half))).code == 201
    await both.until_agreed("create", PODS, body=pod(half, name="b"))
    assert await codes(both, PODS, pod(half, half, name="b"), pod(needs({"cpu": "1m"}, memory="1"), name="b")) == [
        403,
        201,
    ]
    assert await codes(both, resources.SECRETS, named()) == [403]
    ports = [{"name": f"p{port}", "port": port} for port in (1, 2)]
    assert (await both("create", resources.SERVICES, body=named(spec={"ports": ports}))).code == 201
    assert (await both("patch", resources.SERVICES, "a", body={"spec": {"type": "NodePort"}})).code == 403
    assert (await both("get", resources.RESOURCE_QUOTAS, "a")).body["status"]["used"]["requests.cpu"] == "600m"


async def test_service_accounts(both):
    strict = {"name": "strict", "annotations": {"kubernetes.io/enforce-mountable-secrets": "true"}}
    account = {"metadata": strict, "secrets": [{"name": "ok"}], "imagePullSecrets": [{"name": "pull"}]}
    await both("create", resources.SERVICE_ACCOUNTS, body=account)
    mirror = {"metadata": {"name": "a", "annotations": {"kubernetes.io/config.mirror": "x"}}}
    own_mount = {"volumeMounts": [{"name": "v", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]}
    assert await codes(
        both,
        PODS,
        pod(serviceAccountName="strict", volumes=[{"name": "v", "secret": {"secretName": "ok"}}]),
        pod(serviceAccountName="strict", volumes=[{"name": "v", "secret": {"secretName": "other"}}]),
        pod({"envFrom": [{"secretRef": {"name": "other"}}]}, serviceAccountName="strict"),
        pod(serviceAccountName="strict", imagePullSecrets=[{"name": "other"}]),
        pod(own_mount, volumes=[{"name": "v"}]),
        pod(nodeName="n") | mirror,
        pod(nodeName="n", serviceAccountName="default") | mirror,
    ) == [201, 403, 403, 403, 201, 201, 403]


async def test_runtime_classes(both):
    name, taint = both.namespace, {"key": "sandbox", "operator": "Exists"}
    scheduling = {"nodeSelector": {"sandbox": "yes"}, "tolerations": [taint]}
    body = named(name, handler="h", overhead={"podFixed": {"cpu": "100m"}}, scheduling=scheduling)
    await both("create", resources.RUNTIME_CLASSES, body=body)
    assert await codes(
        both,
        PODS,
        pod(runtimeClassName=name, tolerations=[{**taint, "effect": "NoSchedule"}], nodeSelector={"a": "b"}),
        pod(runtimeClassName=name, nodeSelector={"sandbox": "no"}),
        pod(runtimeClassName=name, overhead={"cpu": "1"}),
        pod(runtimeClassName="absent"),
        pod(overhead={"cpu": "1"}),
    ) == [201, 403, 403, 403, 403]


async def test_a_claim_grows_only_where_its_class_allows(both):
    await both("create", PERSISTENT_VOLUME_CLAIMS, body=claim("1Gi", storageClassName="absent"))
    await both("patch", PERSISTENT_VOLUME_CLAIMS, "a", "status", {"status": {"phase": "Bound"}})
    assert (await both("patch", PERSISTENT_VOLUME_CLAIMS, "a", body=claim("2Gi"))).code == 403


async def test_a_service_accounts_own_token_meets_rbac_and_escalation_checks(both, upstream_api):
    held = [
        {"apiGroups": [RBAC], "resources": ["roles", "rolebindings"], "verbs": ["create"]},
        {"apiGroups": [RBAC], "resources": ["clusterroles"], "resourceNames": ["view"], "verbs": ["bind"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["mine"], "verbs": ["get"]},
    ]

    def binding(kind, role, name):
        return named(
            name, roleRef={"kind": kind, "name": role}, subjects=[{"kind": "ServiceAccount", "name": "default"}]
        )

    await both("create", resources.ROLES, body=named("held", rules=held))
    await both("create", resources.ROLE_BINDINGS, body=binding("Role", "held", "held"))
    issued = await both.upstream.call("create", resources.SERVICE_ACCOUNTS, both.namespace, "default", "token", {})
    connection = load_connection(upstream_api.kubeconfig)
    theirs = HttpClient(
        type(connection)(connection.server, ca=connection.ca, token=issued["status"]["token"]),
        both.running.registry.scope,
    )
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{both.namespace}", AUTHENTICATED)
    ours = both.running.registry.client(User(f"system:serviceaccount:{both.namespace}:default", groups))

    async def answers(plural, body):
        request = Request("create", RBAC, "v1", plural, both.namespace, body=body, options={"dryRun": "All"})
        return [(await ask(client, request)).summary for client in (theirs, ours)]

    async def granted():
        return (await answers("roles", named(rules=held)))[0] == "201 "

    try:
        await eventually(granted)
        for plural, body, code in (
            ("roles", named(rules=[{**held[2], "resourceNames": ["mine", "yours"], "verbs": ["get", "list"]}]), 403),
            ("roles", named(rules=[{**held[2], "resourceNames": []}]), 403),
            ("rolebindings", binding("ClusterRole", "view", "b"), 201),
            ("rolebindings", binding("ClusterRole", "cluster-admin", "b"), 403),
            ("rolebindings", binding("Role", "absent", "b"), 404),
        ):
            upstream, kubette = await answers(plural, body)
            assert kubette == upstream
            assert upstream.startswith(str(code))
    finally:
        await theirs.close()
