import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.node.network.support import PEER, REFUSED, until
from tests.support.command import KUBETTE, run_kubette
from tests.support.containers import BUSYBOX, archive_of
from tests.support.programs import kubectl_for
from tests.support.users import UID, as_user
from tools import binaries

pytestmark = pytest.mark.no_route
WEB = {"name": "main", "image": BUSYBOX, "command": ["httpd", "-fh", "/www"]}


def test_a_command_keeps_its_user_and_files_and_reaches_services_pods_and_the_api(ns, tmp_path):
    web = ns.pod("web", WEB | {"readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}})
    ns.service("web", {"port": 80})
    resolver = os.stat("/etc/resolv.conf")
    script = f"""
        busybox wget -qO- http://web.{ns.name} http://{web["status"]["podIP"]} > fetched
        {binaries.path("kubectl")} get service kubernetes -o name
        id -u; yes | head -1; exit 3
    """
    done = run_kubette("enter", "--kubeconfig", ns.cluster.kubeconfig, "--", "sh", "-ec", script, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (3, f"service/kubernetes\n{os.geteuid()}\ny\n", "")
    assert (tmp_path / "fetched").read_text() == "hello\nhello\n"
    assert os.path.samestat(os.stat("/etc/resolv.conf"), resolver)


def test_pods_reach_a_command_at_its_own_address_until_it_ends(ns):
    client = ns.peer("client")
    command = [*KUBETTE, "enter", "sh", "-c", 'echo $KUBETTE_IP; POD=entered exec "$@"', "-", sys.executable, "-Sc"]
    env = os.environ | ns.cluster.env
    with subprocess.Popen([*command, PEER, "80"], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            until(lambda: client.who(address, 80) == {"entered"})
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM
    until(lambda: client.who(address, 80, seconds=1) == {REFUSED})


@pytest.mark.parametrize("ordinary_user", [False, True], ids=["as is", "as an ordinary user"])
def test_run_inside_fetches_a_page_by_its_services_name(image_store, ordinary_user):
    if ordinary_user and os.geteuid():
        pytest.skip("only root can become another user")
    pod = {"kind": "Pod", "metadata": {"name": "web", "labels": {"app": "web"}}, "spec": {"containers": [WEB]}}
    service = {"kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}}
    service["spec"]["ports"] = [{"port": 80}]
    script = "until busybox wget -qO- http://web; do sleep 0.1; done; id -u"
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        Path(folder, "web.json").write_text("\n".join(json.dumps({"apiVersion": "v1"} | o) for o in (pod, service)))
        kubette = [*(as_user(subordinate_ids=False) if ordinary_user else ()), *KUBETTE]
        options = {"cwd": folder, "env": os.environ | {"KUBETTE_IMAGES": f"{folder}/images"}, "capture_output": True}
        subprocess.run([*kubette, "images", "load", "-"], input=archive_of(BUSYBOX), check=True, **options)
        flags = ["--runtime=container", "--inside", "--filename=web.json"]
        done = subprocess.run([*kubette, "run", *flags, "--", "sh", "-c", script], text=True, **options)
    assert (done.returncode, done.stdout) == (0, f"hello\n{UID if ordinary_user else os.geteuid()}\n"), done.stderr


def test_each_nodes_address_has_that_nodes_kubelet(ns):
    web, kubectl = ns.peer("web", node="node-2"), kubectl_for(ns.cluster.kubeconfig)
    kubectl("create", "clusterrole", "stats", "--verb=get", "--resource=nodes/stats")
    kubectl("create", "clusterrolebinding", "stats", "--clusterrole=stats", f"--serviceaccount={ns.name}:default")
    token = kubectl("create", "token", "default", "-n", ns.name).strip()

    def get(path):
        flags = [f"--server=https://{web.host_ip}:10250", "--insecure-skip-tls-verify", f"--token={token}"]
        command = [binaries.path("kubectl"), *flags, "get", "--raw", path]
        return run_kubette("enter", *command, env=ns.cluster.env)

    summary = json.loads(get("/stats/summary").stdout)
    assert summary["node"]["nodeName"] == "node-2"
    assert "web" in [pod["podRef"]["name"] for pod in summary["pods"]]
    assert "Forbidden" in get("/pods").stderr


def test_what_cannot_be_entered_or_run_is_named(real_cluster, tmp_path):
    elsewhere = tmp_path / "kubeconfig"
    elsewhere.write_text(real_cluster.kubeconfig.read_text().replace(real_cluster.url, "https://127.0.0.1:1"))
    for arguments, env, code, message in (
        (["enter", "true"], {"KUBECONFIG": str(elsewhere)}, 2, "no cluster with --runtime container runs"),
        (["enter", "true"], {"KUBECONFIG": "", "XDG_STATE_HOME": str(tmp_path)}, 2, "name a running cluster"),
        (["enter", "no-such-program"], real_cluster.env, 127, "cannot run no-such-program"),
        (["run", "--inside", "true"], {}, 2, "pass --runtime container"),
    ):
        done = run_kubette(*arguments, env=env)
        assert done.returncode == code and message in done.stderr, done.stderr


def test_a_local_services_node_port_leads_a_command_only_to_that_nodes_pods(ns):
    web, elsewhere = ns.peer("web", node="node-2"), ns.peer("elsewhere")
    ns.service(
        "web", {"port": 80, "targetPort": 8080, "nodePort": 30080}, type="NodePort", externalTrafficPolicy="Local"
    )
    script = f"""
        echo | busybox nc {web.host_ip} 30080 | grep -c "client.*$KUBETTE_IP"
        echo | busybox nc -w1 {elsewhere.host_ip} 30080
    """
    done = run_kubette("enter", "sh", "-c", script, env=ns.cluster.env)
    assert done.stdout == "1\n" and "timed out" in done.stderr
