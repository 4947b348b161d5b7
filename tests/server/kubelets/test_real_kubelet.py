"""Upstream's kubelet joins with a bootstrap token, and the API server speaks its API."""

import base64
import json

import pytest
import yaml

from tests.node.support import core, pod, shell
from tests.support.command import KUBETTE
from tests.support.containers import archive_of
from tests.support.real_node import machine

IMAGE = "docker.io/library/busybox:1"
WEB = "cat /secret/word; exec httpd -f -p 8080 -h /www"


def on_real_node(name, container, **spec):
    """It has no network plugin, so its pods use its own network."""
    return pod(name, container | {"image": IMAGE}, nodeName="real", hostNetwork=True, **spec)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-node")
    (folder / "busybox.tar").write_bytes(archive_of(IMAGE, Cmd=["sleep", "3600"], Env=["PATH=/bin"]))
    with machine(folder) as node:
        node.kubectl = lambda *arguments, **options: node("kubectl", "--kubeconfig=admin", *arguments, **options)
        assert "export" in node.start("kubette", *KUBETTE, "up", "--nodes=1", "--kubeconfig=admin").stdout.readline()
        (folder / "bootstrap").write_text(bootstrap := node(*KUBETTE, "join-config", "--kubeconfig=admin"))
        ca = yaml.safe_load(bootstrap)["clusters"][0]["cluster"]["certificate-authority-data"]
        (folder / "ca.crt").write_bytes(base64.b64decode(ca))
        node.start_kubelet("real", "bootstrap", folder / "ca.crt", "busybox:1", "busybox.tar")
        node.kubectl("wait", "node/real", "--for=create", "--timeout=80s")
        objects = [core("Secret", name, stringData={"word": f"{name}\n"}) for name in ("own", "other")]
        server = shell(WEB, volumeMounts=[{"name": "v", "mountPath": "/secret"}])
        volumes = {name: [{"name": "v", "secret": {"secretName": name}}] for name in ("own", "other")}
        objects += [
            on_real_node("web", server, labels={"app": "web"}, volumes=volumes["own"]),
            on_real_node(
                "talk", shell("read line; echo heard $line; exit 3", stdin=True, stdinOnce=True), restartPolicy="Never"
            ),
            pod("simulated", server, nodeName="node-1", volumes=volumes["other"]),
            core("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}),
        ]
        node.kubectl("create", "-f", "-", stdin="".join(map(json.dumps, objects)))
        node.kubectl("wait", "pod", "--all", "--for=condition=Ready", "--timeout=80s")
        yield node
    assert "Traceback" not in (folder / "kubette.log").read_text()


def test_it_cannot_read_another_nodes_secret(node):
    as_node = "kubectl", "--kubeconfig=kubelet.kubeconfig"
    assert "system:node:real" in node(*as_node, "auth", "whoami")
    assert "own" in node(*as_node, "get", "secret", "own")
    assert "no relationship found" in node.run(*as_node, "get", "secret", "other").stderr
    assert "Forbidden" in node.run(*as_node, "get", "secrets").stderr
    assert "Forbidden" in node.run(*as_node, "delete", "pod", "simulated").stderr


def test_logs(node):
    assert node.kubectl("logs", "web") == "own\n"
    assert node.kubectl("logs", "web", "--limit-bytes=2", "--since=1h") == "ow"
    assert "previous terminated container" in node.run("kubectl", "--kubeconfig=admin", "logs", "web", "-p").stderr


@pytest.mark.parametrize("websockets", ["true", "false"])
def test_exec_carries_input_to_its_end_and_the_exit_code(node, websockets):
    kubectl = "env", f"KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets}", "kubectl", "--kubeconfig=admin"
    text = "0123456789\n" * 100_000
    done = node.run(*kubectl, "exec", "-i", "web", "--", "sh", "-c", "cat; echo done >&2; exit 7", stdin=text)
    assert (done.returncode, done.stdout == text, done.stderr.splitlines()[0]) == (7, True, "done")
    assert "not found" in node.run(*kubectl, "exec", "web", "--", "absent").stderr


def test_exec_has_a_terminal_of_the_clients_size(node):
    show = "until stty size | grep 100; do sleep 0.1; done"
    kubectl = f"stty rows 30 cols 100; kubectl --kubeconfig=admin exec -it web -- sh -c '{show}'"
    assert "30 100" in node("script", "-qec", kubectl, "/dev/null")


def test_attach(node):
    assert "heard this" in node.kubectl("attach", "-i", "talk", stdin="this\n")


def test_port_forward(node):
    forward = node.start("forward", "kubectl", "--kubeconfig=admin", "port-forward", "web", "9000:8080", "9001:1")
    assert "Forwarding" in forward.stdout.readline()
    assert node("busybox", "wget", "-qO-", "http://127.0.0.1:9000/") == "hello\n"
    assert node.run("busybox", "wget", "-qO-", "http://127.0.0.1:9001/").returncode
    forward.wait(20)
    assert "connection refused" in (node.folder / "forward.log").read_text()


def test_the_proxies(node):
    assert node.kubectl("get", "--raw", "/api/v1/nodes/real/proxy/healthz") == "ok"
    for target in ("pods/web:8080", "services/web:80"):
        assert node.kubectl("get", "--raw", f"/api/v1/namespaces/default/{target}/proxy/index.html") == "hello\n"


def test_a_copy_of_its_node_is_not_dialled(node):
    """Only a node's own credentials tell the API server where a kubelet is."""
    copy = json.loads(node.kubectl("get", "node", "real", "-o", "json")) | {"spec": {}}
    copy["metadata"] = {"name": "copy", "labels": copy["metadata"]["labels"]}
    node.kubectl("create", "--field-manager=kubelet", "-f", "-", stdin=json.dumps(copy))
    refused = node.run("kubectl", "--kubeconfig=admin", "get", "--raw", "/api/v1/nodes/copy/proxy/healthz")
    assert "no kubelet has joined as it" in refused.stderr
