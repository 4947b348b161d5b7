"""A whole cluster with the process runtime, as a user meets it."""

import base64
import contextlib
import http.client
import json
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kubette.api.objects import dig
from kubette.api.pods import is_finished, is_ready
from kubette.node.runtimes.helper import landlock
from kubette.server.auth.credentials import issue
from tests.node.support import container, core, free_port, once, pod, shell, status, web_server
from tests.support.command import KUBETTE
from tests.support.served import served
from tests.support.users import WITHOUT_NAMESPACES

EXAMPLES = Path(__file__).parents[3] / "examples/nodes"
PATIENCE = 90
WEBHOOK = """
import http.server, json, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": False, "status": {"message": "not today"}}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
http.server.socket.getfqdn = str
server, context = http.server.HTTPServer(("$(POD_IP)", 8080), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("pair.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def cluster():
    before = set(psutil.Process().children(recursive=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        with served(nodes=1, runtime="process") as running:
            yield running
            started = set(psutil.Process().children(recursive=True)) - before
    assert not [process for process in started if process.is_running()]


def workload(kind, name, template, **spec):
    template["spec"].pop("nodeName")
    template = {"metadata": {"labels": {"app": name}}, "spec": template["spec"]}
    if kind == "Deployment":
        spec["selector"] = {"matchLabels": {"app": name}}
    return core(kind, name, apiVersion="batch/v1" if kind == "Job" else "apps/v1", spec={"template": template, **spec})


def running(cluster, obj, condition=is_ready):
    obj["spec"].pop("nodeName")
    cluster.apply(obj)
    return cluster.wait("pod", obj["metadata"]["name"], condition, timeout=PATIENCE)


def get(host, port, path="/"):
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


@contextlib.contextmanager
def ended(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def forwarded(cluster, target, port):
    with ended(cluster.kubectl.start("port-forward", "--address=127.0.0.1", target, f":{port}")) as process:
        yield int(re.search(r":(\d+) ->", process.stdout.readline())[1])


def test_a_job_computes_from_a_config_map(cluster):
    cluster.apply(core("ConfigMap", "numbers", data={"pair": "6 7"}))
    script = 'read a b < "$KUBETTE_ROOT/input/pair"; echo working; echo $((a * b))'
    mounts, volumes = [{"name": "v", "mountPath": "/input"}], [{"name": "v", "configMap": {"name": "numbers"}}]
    cluster.apply(workload("Job", "product", once(script, volumeMounts=mounts, pod_volumes=volumes)))
    cluster.kubectl("wait", "--for=condition=Complete", "job/product", f"--timeout={PATIENCE}s")
    assert cluster.kubectl("logs", "job/product", "-f", "--since=1h") == "working\n42\n"
    assert re.fullmatch(r"\S+Z 42\n", cluster.kubectl("logs", "job/product", "--tail=1", "--timestamps"))


def test_a_server_is_reached_by_port_forward_load_balancer_node_port_and_proxy(cluster):
    port = free_port()
    cluster.apply((EXAMPLES / "web.yaml").read_text().replace("port: 8000", f"port: {port}"))
    cluster.wait(
        "endpoints",
        "web",
        lambda found: len((found.get("subsets") or [{}])[0].get("addresses", ())) == 2,
        timeout=PATIENCE,
    )
    cluster.settle()
    service = cluster.get("service", "web")
    with forwarded(cluster, "deployment/web", 8080) as local:
        answers = [get("127.0.0.1", local)]
    answers.append(get(service["status"]["loadBalancer"]["ingress"][0]["ip"], port))
    answers.append(get("127.0.0.1", service["spec"]["ports"][0]["nodePort"]))
    answers.append(cluster.kubectl("get", "--raw", f"/api/v1/namespaces/default/services/web:{port}/proxy/"))
    for backend in cluster.get("endpoints", "web")["subsets"][0]["addresses"]:
        assert cluster.get("pod", backend["targetRef"]["name"])["status"]["podIP"] == backend["ip"]
        assert backend["ip"].startswith("127.")
        answers.append(get(backend["ip"], 8080))
    assert answers == ["Hello from kubette\n"] * 6


def test_a_failing_liveness_probe_restarts_the_server(cluster):
    probe = {"httpGet": {"port": "http", "path": "/healthz"}, "periodSeconds": 1, "timeoutSeconds": 20}
    startup = {"failureThreshold": PATIENCE}
    running(
        cluster, pod("fragile", web_server(startupProbe=probe | startup, livenessProbe=probe | {"failureThreshold": 1}))
    )
    assert cluster.kubectl("get", "--raw", "/api/v1/namespaces/default/pods/fragile:8080/proxy/break") == "fragile"
    cluster.wait("pod", "fragile", lambda found: status(found)["restartCount"] == 1, timeout=PATIENCE)
    assert "GET /break" in cluster.kubectl("logs", "fragile", "--previous")
    assert "Liveness probe failed: HTTP probe failed with statuscode: 500" in cluster.kubectl("describe", "pod/fragile")
    cluster.delete("pod", "fragile")


def test_a_webhook_runs_in_a_pod(cluster):
    credentials = cluster.parts.identity.credentials
    pair = issue(credentials.ca, "hook", hosts=["hook.default.svc"])
    cluster.apply(core("Secret", "hook", stringData={"pair.pem": pair.certificate + pair.key}))
    cluster.apply(
        core("Service", "hook", spec={"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": "http"}]})
    )
    server = web_server(
        readinessProbe={"tcpSocket": {"port": 8080}},
        workingDir="/tls",
        volumeMounts=[{"name": "v", "mountPath": "/tls"}],
    )
    server["command"][-1] = WEBHOOK
    running(
        cluster, pod("hook", server, labels={"app": "hook"}, volumes=[{"name": "v", "secret": {"secretName": "hook"}}])
    )
    bundle = base64.b64encode(credentials.ca_certificate.encode()).decode()
    webhook = {
        "name": "hook.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "hook"}, "caBundle": bundle},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["resourcequotas"]}
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    cluster.apply(
        core("ValidatingWebhookConfiguration", "hook", apiVersion="admissionregistration.k8s.io/v1", webhooks=[webhook])
    )
    cluster.settle()
    assert "not today" in cluster.kubectl.run("create", "quota", "refused").stderr


def test_exec_cp_and_attach(cluster, tmp_path):
    work = {
        "volumeMounts": [{"name": "v", "mountPath": "/data"}],
        "workingDir": "/data",
        "stdin": True,
        "stdinOnce": True,
    }
    running(cluster, once("read word; echo got $word", "box", pod_volumes=[{"name": "v", "emptyDir": {}}], **work))
    result = cluster.kubectl.run("exec", "-i", "box", "--", "sh", "-c", "tr a-z A-Z; exit 7", stdin="hello")
    assert (result.stdout, result.returncode) == ("HELLO", 7)
    (tmp_path / "sent").write_bytes(content := bytes(range(256)) * 4096)
    cluster.kubectl("cp", tmp_path / "sent", "box:copy")
    cluster.kubectl("cp", "box:copy", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content
    assert cluster.kubectl("attach", "-i", "box", stdin="it\n") == "got it\n"


def test_top_shows_real_usage_and_an_autoscaler_scales_out(cluster):
    busy = shell("while :; do sleep 0.02; done", resources={"requests": {"cpu": "1m"}})
    cluster.apply(workload("Deployment", "busy", pod("busy", busy)))
    cluster.kubectl("autoscale", "deployment/busy", "--max=2", "--cpu=50%")
    cluster.kubectl("rollout", "status", "deployment/busy")
    for _ in range(PATIENCE):
        # A rate needs a second of real time, and the autoscaler looks every 15 s of the cluster's.
        with contextlib.suppress(TimeoutError):
            cluster.advance(15)
            cluster.wait("deployment", "busy", lambda found: found["spec"]["replicas"] == 2, timeout=1)
            break
    assert cluster.get("deployment", "busy")["spec"]["replicas"] == 2
    assert re.search(r"busy-\S+ +[1-9]\d*m +\d+Mi", cluster.kubectl("top", "pods"))
    assert re.search(r" [1-9]\d*m +\d+% +\d+Mi", cluster.kubectl("top", "nodes"))
    cluster.delete("deployment", "busy")


def test_the_example_collector_ships_with_in_cluster_credentials_and_drains(cluster):
    running(cluster, once("echo shipped", "talker", pod_labels={"team": "a"}), is_finished)
    cluster.apply(EXAMPLES / "ship-logs.yaml")
    cluster.kubectl("rollout", "status", "-n", "kube-system", "daemonset/ship-logs")
    search = "until grep -s '\"talker\"' logs.jsonl; do sleep 0.1; done"
    record = json.loads(cluster.kubectl("exec", "-n", "kube-system", "daemonset/ship-logs", "--", "sh", "-c", search))
    assert (record["message"], record["labels"]) == ("shipped", {"team": "a"})
    name = cluster.list("pods", namespace="kube-system")[0]["metadata"]["name"]
    cluster.patch("pod", name, {"metadata": {"finalizers": ["example.com/keep"]}}, namespace="kube-system")
    cluster.delete("daemonset", "ship-logs", namespace="kube-system")
    drained = cluster.wait("pod", name, is_finished, namespace="kube-system", timeout=PATIENCE)
    assert drained["status"]["phase"] == "Succeeded"


@pytest.mark.parametrize("name", ["namespaces", "landlock"])
def test_a_standalone_node_serves_streams_and_leaves_nothing_after_kill_9(cluster, tmp_path, name):
    if name == "landlock" and landlock.version() < landlock.USABLE_VERSION:
        pytest.skip("this kernel has no usable Landlock")
    command = [sys.executable, "-m", "kubette", "node", "--kubeconfig", cluster.kubeconfig, "--name", name]
    command += ["--runtime=process", "--data-dir", tmp_path, "--taint=own:NoSchedule"]
    prefix = WITHOUT_NAMESPACES if name == "landlock" else []
    with ended(subprocess.Popen([*prefix, *command], stdout=subprocess.PIPE, text=True)) as node:
        assert "has joined" in node.stdout.readline()
        daemon = container("daemon", command=["sh", "-c", "setsid sleep 600 & exec sleep 600"])
        cluster.apply(pod(name, web_server(readinessProbe={"tcpSocket": {"port": 8080}}), daemon, nodeName=name))
        cluster.wait("pod", name, is_ready, timeout=PATIENCE)
        assert dig(cluster.get("lease", name, namespace="kube-node-lease"), "spec", "holderIdentity") == name
        assert cluster.kubectl("logs", name, "-c", "main") == "listening\n"
        result = cluster.kubectl.run("exec", "-i", name, "-c", "daemon", "--", "sh", "-c", "cat; exit 7", stdin="hi")
        assert (result.stdout, result.returncode) == ("hi", 7)
        with forwarded(cluster, name, 8080) as local:
            assert get("127.0.0.1", local) == name
        started = psutil.Process(node.pid).children(recursive=True)
        node.send_signal(signal.SIGKILL)
    assert len(started) >= 5
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:  # whoever inherits it may never reap it
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(0.05)
    assert "error dialing backend" in cluster.kubectl.run("logs", name, "-c", "main").stderr
    cluster.delete("node", name)


def test_a_scripted_job_on_the_default_runtime():
    with served(nodes=1) as simulated:
        simulated.script(image="etl:*", seconds=90, logs="done")
        simulated.kubectl("create", "job", "etl", "--image=etl:1")
        simulated.advance(90)
        assert simulated.get("job", "etl")["status"]["succeeded"] == 1
        assert simulated.logs("job", "etl") == simulated.kubectl("logs", "job/etl") == "done"


def test_the_command_raises_its_limit_of_open_files():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    command = ["prlimit", f"--nofile=64:{min(hard, 4096)}", *KUBETTE, "run", "--", "sh", "-c", "cat /proc/$PPID/limits"]
    assert re.search(rf"open files +{min(hard, 4096)} ", subprocess.check_output(command, text=True))
