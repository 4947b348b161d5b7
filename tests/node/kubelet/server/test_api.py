"""The kubelet's API of kubette's agent: through the node proxy, directly, and under upstream's API server."""

import json
import subprocess
from contextlib import contextmanager

import pytest
import urllib3

from kubette.server.auth.credentials import issue, new_credentials
from tests.node.runtimes.container.support import box
from tests.node.support import core, pod, web_server
from tests.support.command import KUBETTE
from tests.support.programs import kubectl_for
from tests.support.served import served
from tests.support.webhooks import encoded
from tools.upstream import upstream

SCRIPT = {"kubette.dev/script": "logs: hello, cpu: 500m, memory: 8Mi"}
WEBHOOK = """
import http.server, json, os, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": False, "status": {"message": "not here"}}
        self.send_response(200)
        self.send_header("Content-Length", len(answer := json.dumps(review).encode()))
        self.end_headers()
        self.wfile.write(answer)
http.server.socket.getfqdn = str
with open(pem := os.path.expanduser("~/pem"), "w") as file:
    file.write(os.environ["PEM"])
(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
server = http.server.HTTPServer((os.environ["POD_IP"], 8080), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


@contextmanager
def standalone(kubeconfig, *flags):
    command = [*KUBETTE, "node", "--kubeconfig", kubeconfig, "--name", "far", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as node:
        try:
            assert "has joined" in node.stdout.readline()
            yield
        finally:
            node.terminate()


def samples(text):
    rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return {row[0]: float(row[1]) for row in rows}


def test_the_node_proxy_answers_for_each_simulated_node():
    with served(nodes=2) as cluster:

        def get(path, node="node-1"):
            return cluster.kubectl("get", "--raw", f"/api/v1/nodes/{node}/proxy/{path}")

        cluster.apply(pod(nodeName="node-1", annotations=SCRIPT))
        cluster.settle()
        assert (get("healthz"), get("containerLogs/default/p/main", "node-1:10250")) == ("ok", "hello")
        assert [len(json.loads(get("pods", node))["items"]) for node in ("node-1", "node-2")] == [1, 0]
        (stats,) = json.loads(get("stats/summary"))["pods"]
        assert stats["containers"][0]["memory"]["workingSetBytes"] == 8 << 20
        assert "<pre>" in get("logs/")

        counter = 'container_cpu_usage_seconds_total{container="main",namespace="default",pod="p"}'
        before, began = samples(get("metrics/resource"))[counter], cluster.now
        cluster.advance(10_000)
        assert samples(get("metrics/resource"))[counter] - before == pytest.approx((cluster.now - began) / 2, rel=0.01)

        for path in ("node-2/proxy/containerLogs/default/p/main", "node-1/proxy/logs/syslog", "absent/proxy/pods"):
            assert "NotFound" in cluster.kubectl.run("get", "--raw", f"/api/v1/nodes/{path}").stderr
        assert "not the kubelet's" in cluster.kubectl.run("get", "--raw", "/api/v1/nodes/node-1:22/proxy/").stderr


def test_a_caller_needs_the_subresource_of_its_path():
    with served(nodes=0) as cluster, standalone(cluster.kubeconfig):
        cluster.apply([pod(nodeName="far", annotations=SCRIPT), core("ServiceAccount", "scraper")])
        cluster.wait("pod", "p", "Ready")
        cluster.kubectl("create", "clusterrole", "scraper", "--verb=get", "--resource=nodes/metrics,nodes/proxy")
        cluster.kubectl(
            "create", "clusterrolebinding", "s", "--clusterrole=scraper", "--serviceaccount=default:scraper"
        )
        token = cluster.kubectl("create", "token", "scraper").strip()
        port = cluster.get("node", "far")["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
        certificate = json.loads(cluster.get("node", "far")["metadata"]["annotations"]["kubette.dev/agent"])
        tls = {"ca_cert_data": certificate["certificate"], "server_hostname": "kubette-node"}
        with urllib3.HTTPSConnectionPool("127.0.0.1", port, **tls) as node:

            def code(path, token=token):
                return node.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {}).status

            assert [code("/metrics/resource", each) for each in ("", "wrong")] == [401, 401]
            assert [code("/metrics/resource"), code("/pods"), code("/stats/summary")] == [200, 200, 403]
            assert code("/exec/default/p/main?command=date&output=1") == 403
            assert code("/containerLogs/default/p/main?tailLines=some") == 400
        assert "500m" in cluster.kubectl("top", "pod", "p")


def test_a_webhook_on_a_standalone_node_is_called_through_its_service():
    ca = new_credentials().ca
    pair, server = (
        issue(ca, "hook", hosts=["hook.default.svc"]),
        web_server(readinessProbe={"tcpSocket": {"port": 8080}}),
    )
    server["command"][-1] = WEBHOOK
    server["env"].append({"name": "PEM", "value": pair.certificate + pair.key})
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}
    hook = {"name": "a.example.com", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook["clientConfig"] = {"service": {"namespace": "default", "name": "hook"}, "caBundle": encoded(ca.certificate)}
    objects = [
        pod("p", server, nodeName="far", labels={"app": "hook"}),
        core("Service", "hook", spec={"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": 8080}]}),
        core("ValidatingWebhookConfiguration", "hook", apiVersion="admissionregistration.k8s.io/v1", webhooks=[hook]),
    ]
    with served(nodes=0) as cluster, standalone(cluster.kubeconfig, "--runtime=process"):
        cluster.apply(objects)
        cluster.wait("pod", "p", "Ready", timeout=60)
        cluster.settle()
        assert "denied the request: not here" in cluster.kubectl.run("create", "secret", "generic", "s").stderr


@pytest.mark.no_route
def test_a_standalone_node_runs_containers_that_the_api_server_reaches(image_store):
    web = box("echo up; exec httpd -f -p $(hostname -i):80 -h /www", readinessProbe={"tcpSocket": {"port": 80}})
    service = core("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    with served(nodes=0) as cluster, standalone(cluster.kubeconfig, "--runtime=container"):
        cluster.apply([pod("p", web, nodeName=None, labels={"app": "web"}), service])
        cluster.wait("pod", "p", "Ready", timeout=60)
        assert cluster.kubectl("logs", "p") == "up\n"
        assert cluster.kubectl("exec", "p", "--", "wget", "-qO-", "http://web") == "hello\n"
        assert cluster.kubectl("get", "--raw", "/api/v1/namespaces/default/services/web:80/proxy/") == "hello\n"
        assert "refused" in cluster.kubectl.run("get", "--raw", "/api/v1/namespaces/default/pods/p:81/proxy/").stderr


@pytest.mark.no_route
def test_upstreams_api_server_has_logs_and_exec(tmp_path):
    ca = new_credentials().ca
    caller = issue(ca, "apiserver", groups=["kubelet-admins"])
    for name, text in (("ca", ca.certificate), ("crt", caller.certificate), ("key", caller.key)):
        (tmp_path / name).write_text(text)
    flags = [f"--kubelet-client-certificate={tmp_path}/crt", f"--kubelet-client-key={tmp_path}/key"]
    # This namespace has no route out, so upstream may dial its nodes.
    flags += [f"--client-ca-file={tmp_path}/ca", "--egress-selector-config-file="]
    with upstream(tmp_path / "upstream", flags=flags) as server:
        kubectl = kubectl_for(server.kubeconfig)
        kubectl("wait", "-n=kube-system", "configmap/extension-apiserver-authentication", "--for=create")
        kubectl("create", "clusterrolebinding", "k", "--clusterrole=system:kubelet-api-admin", "--group=kubelet-admins")
        objects = core("ServiceAccount", "default"), pod("p", web_server(), nodeName="far")
        with standalone(server.kubeconfig, "--runtime=process"):
            kubectl("create", "-f", "-", stdin="".join(map(json.dumps, objects)))
            kubectl("wait", "pod/p", "--for=condition=Ready", "--timeout=60s")
            with kubectl.start("logs", "-f", "p") as following:
                assert following.stdout.readline() == "listening\n"
                following.terminate()
            done = kubectl.run("exec", "-i", "p", "--", "sh", "-c", "cat; exit 7", stdin="hi")
            assert (done.stdout, done.returncode) == ("hi", 7)
            with kubectl.start("port-forward", "p", "9000:8080") as forwarding:
                forwarding.stdout.readline()
                page = urllib3.request("GET", "http://127.0.0.1:9000/").data
                forwarding.terminate()
            assert page == b"p"
