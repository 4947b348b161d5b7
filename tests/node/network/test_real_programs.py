"""Programs that know nothing of kubette, each in an image of its own."""

import base64
import json
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import kubette
from kubette.server.auth.credentials import issue, new_credentials
from tests.node.network.support import PATIENCE, PYTHON, until
from tests.support.containers import BUSYBOX, add_image, program_layer
from tests.support.programs import helm_for, kubectl_for
from tools import binaries

pytestmark = pytest.mark.no_route
CHART = Path(__file__).parents[3] / "examples" / "visits"
RBAC = "rbac.authorization.k8s.io/v1"


def workload(name):
    return str(binaries.folder(binaries.WORKLOADS) / name)


def fetch(url, **headers):
    """The body, or else None."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=PATIENCE) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.close()
    except OSError:
        return None


def grant(ns, *roles):
    """To the namespace's default ServiceAccount."""
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": ns.name}]
    for role in roles:
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
        ns.apply("ClusterRoleBinding", f"{ns.name}-{role}", RBAC, subjects=subjects, roleRef=reference)


def test_traefik_serves_an_ingress_to_the_machine(ns):
    resources = ["services", "secrets", "nodes", "endpointslices", "ingresses", "ingresses/status", "ingressclasses"]
    groups = ["", "discovery.k8s.io", "networking.k8s.io"]
    rule = {"apiGroups": groups, "resources": [*resources, "configmaps"], "verbs": ["get", "list", "watch", "update"]}
    ns.apply("ClusterRole", "traefik", RBAC, rules=[rule])
    grant(ns, "traefik")
    ns.service("traefik", {"port": 8000, "targetPort": 80}, type="LoadBalancer")
    ns.service("web", {"port": 80})
    ns.pod("web", {"image": BUSYBOX, "command": ["httpd", "-fh", "/www"]}, node="node-2")
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}}
    ns.apply("Ingress", "web", "networking.k8s.io/v1", spec={"rules": [{"host": "a.test", "http": {"paths": [path]}}]})
    flags = [
        "--entrypoints.web.address=:80",
        "--global.checknewversion=false",
        f"--providers.kubernetesingress.ingressendpoint.publishedservice={ns.name}/traefik",
    ]
    image = add_image("traefik:3", program_layer(workload("traefik")), Entrypoint=["traefik"])
    ns.pod("traefik", {"image": image, "args": flags})

    def published(ingress):
        return ingress["status"]["loadBalancer"].get("ingress")

    address = published(ns.cluster.wait("ingress", "web", published, namespace=ns.name))[0]["ip"]
    assert until(lambda: fetch(f"http://{address}:8000", Host="a.test")) == "hello\n"
    assert fetch(f"http://{address}:8000", Host="b.test") is None


ETCD = """
members=$(for n in 0 1 2; do echo etcd-$n=http://etcd-$n.$(hostname -d):2380; done | paste -sd,)
exec etcd --name $HOSTNAME --data-dir /data/etcd --initial-cluster $members --pre-vote --enable-grpc-gateway=false \\
    --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls http://$(hostname -f):2380 \\
    --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://$(hostname -f):2379
"""


def test_etcd_forms_by_dns_and_keeps_its_data_through_a_partition_and_a_deletion(ns):
    cluster, kubectl, labels = ns.cluster, kubectl_for(ns.cluster.kubeconfig), {"app": "etcd"}
    ns.service("etcd", {"port": 2380}, clusterIP="None", publishNotReadyAddresses=True)
    container = {
        "name": "etcd",
        "image": add_image("etcd:3", program_layer(binaries.path("etcd"), binaries.path("etcdctl"))),
        "command": ["sh", "-ec", ETCD.replace("$", "$$")],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = {
        "replicas": 3,
        "serviceName": "etcd",
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
        },
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    ns.apply("StatefulSet", "etcd", "apps/v1", spec=spec)

    def etcdctl(member, *words):
        done = kubectl.run("-n", ns.name, "exec", f"etcd-{member}", "--", "etcdctl", "--command-timeout=2s", *words)
        return done.stdout.strip() if done.returncode == 0 else None

    def read(member, key, *flags):
        return etcdctl(member, "get", key, "--print-value-only", *flags)

    cluster.wait("statefulset", "etcd", lambda each: each["status"].get("readyReplicas") == 3, namespace=ns.name)
    until(lambda: etcdctl(0, "put", "before", "1"))
    assert until(lambda: read(2, "before")) == "1"
    assert etcdctl(0, "member", "list").count(f".etcd.{ns.name}.svc.cluster.local:2380") == 3

    name = "statefulset.kubernetes.io/pod-name"
    with cluster.partition(f"{name}=etcd-2", f"{name} in (etcd-0, etcd-1)"):
        until(lambda: etcdctl(0, "put", "during", "2"))
        assert read(2, "during") is None
        assert read(2, "during", "--consistency=s") == ""  # its own copy, which the write has not reached
    assert until(lambda: read(2, "during")) == "2"

    old = cluster.get("pod", "etcd-1", namespace=ns.name)["status"]["podIP"]
    cluster.delete("pod", "etcd-1", namespace=ns.name)
    cluster.wait("pod", "etcd-1", lambda pod: pod["status"].get("podIP") not in (None, old), namespace=ns.name)
    until(lambda: etcdctl(1, "put", "after", "3"))
    assert [until(lambda key=key: read(1, key)) for key in ("before", "during", "after")] == ["1", "2", "3"]


def test_kube_scheduler_is_a_second_scheduler_with_its_service_accounts_token(ns):
    grant(ns, "system:kube-scheduler", "system:volume-scheduler")
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "second"}],
    }
    ns.apply("ConfigMap", "config", data={"config.json": json.dumps(config)})
    container = {
        "image": add_image("kube-scheduler:1.34", program_layer(binaries.path("kube-scheduler"))),
        "command": ["kube-scheduler", "--config=/config/config.json", "--secure-port=0"],
        "volumeMounts": [{"name": "config", "mountPath": "/config"}],
    }
    task = {"name": "main", "image": BUSYBOX, "command": ["true"]}
    ns.apply("Pod", "task", spec={"schedulerName": "second", "restartPolicy": "Never", "containers": [task]})
    assert "nodeName" not in ns.cluster.get("pod", "task", namespace=ns.name)["spec"]
    ns.pod("scheduler", container, volumes=[{"name": "config", "configMap": {"name": "config"}}])
    ns.cluster.wait("pod", "task", "Succeeded", namespace=ns.name)
    (binding,) = ns.cluster.requests(verb="create", user=f"system:serviceaccount:{ns.name}:default", name="task")
    assert "binding" in json.dumps(binding)


def test_the_example_chart_installs_passes_its_test_and_keeps_its_data(ns):
    helm = helm_for(ns.cluster.kubeconfig)
    redis = add_image("redis:8", program_layer(workload("redis-server"), workload("redis-cli")))
    images = f"web.image={BUSYBOX},database.image={redis}"
    helm("install", "demo", CHART, "-n", ns.name, "--set", images, "--wait")
    assert "Hello, visitor 1." in helm("test", "demo", "-n", ns.name, "--logs")
    url = "http://" + ns.cluster.forward("service", "demo-web", 80, namespace=ns.name)
    assert fetch(url) == "Hello, visitor 2.\n"
    old = ns.cluster.get("pod", "demo-database-0", namespace=ns.name)["metadata"]["uid"]
    ns.cluster.delete("pod", "demo-database-0", namespace=ns.name)
    ns.cluster.wait("pod", "demo-database-0", lambda pod: pod["metadata"]["uid"] != old, namespace=ns.name)
    ns.cluster.wait("pod", "demo-database-0", "Ready", namespace=ns.name)
    ns.cluster.settle()
    assert fetch(url) == "Hello, visitor 3.\n"


EXTENSION = """
import http.server, json, os, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
    def do_GET(self):
        self.answer({"resources": [], "path": self.path, "user": self.headers["X-Remote-User"]})
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        changes = {"apiVersion": request.get("desiredAPIVersion"), "by": "pod"}
        converted = [each | changes for each in request.get("objects", [])]
        outcome = {"convertedObjects": converted, "result": {"status": "Success"}}
        refusal = {"allowed": False, "status": {"message": "the pod says no"}}
        self.answer(review | {"response": {"uid": request["uid"], **(outcome if converted else refusal)}})
with open("/tmp/pem", "w") as file:
    file.write(os.environ["PEM"])
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tmp/pem")
http.server.socket.getfqdn = str
server = http.server.ThreadingHTTPServer(("", 8443), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def test_a_pod_serves_a_webhook_a_conversion_and_an_api_with_no_mapping(ns):
    cluster, ca = ns.cluster, new_credentials().ca
    pair = issue(ca, "extension", hosts=[f"extension.{ns.name}.svc"])
    backend = {
        "service": {"namespace": ns.name, "name": "extension"},
        "caBundle": base64.b64encode(ca.certificate.encode()).decode(),
    }
    api = {"group": "far.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1, **backend}
    ns.apply("APIService", "v1.far.test", "apiregistration.k8s.io/v1", spec=api)
    ns.service("extension", {"port": 443, "targetPort": 8443})
    probe = {"httpGet": {"scheme": "HTTPS", "port": 8443}, "periodSeconds": 1}
    env = [{"name": "PEM", "value": pair.certificate + pair.key}]
    ns.pod("extension", {"image": PYTHON, "args": ["-Sc", EXTENSION], "env": env, "readinessProbe": probe})

    cluster.wait("apiservice", "v1.far.test", "Available", timeout=20)  # before the check that comes every 30 s
    answer = json.loads(kubectl_for(cluster.kubeconfig)("get", "--raw", "/apis/far.test/v1/things"))
    assert answer["path"] == "/apis/far.test/v1/things" and answer["user"]
    cluster.delete("apiservice", "v1.far.test")

    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "near.test",
        "scope": "Cluster",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": each, "served": True, "storage": each == "v1", "schema": schema} for each in ("v1", "v2")
        ],
        "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": backend, "conversionReviewVersions": ["v1"]}},
    }
    ns.apply("CustomResourceDefinition", "widgets.near.test", "apiextensions.k8s.io/v1", spec=definition)
    assert cluster.create({"apiVersion": "near.test/v2", "kind": "Widget", "metadata": {"name": "w"}})["by"] == "pod"

    hook = {
        "name": "refuse.near.test",
        "clientConfig": backend,
        "rules": [{"apiGroups": ["near.test"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 2,
    }
    ns.apply("ValidatingWebhookConfiguration", "refuse", "admissionregistration.k8s.io/v1", webhooks=[hook])
    widget = {"apiVersion": "near.test/v1", "kind": "Widget", "metadata": {"name": "x"}}
    with pytest.raises(kubette.ApiError, match="the pod says no"):
        cluster.create(widget)
    ns.policy("deny", ingress=[])
    with pytest.raises(kubette.ApiError, match="failed calling webhook"):
        cluster.create(widget)
    cluster.delete("crd", "widgets.near.test")
