"""The flags, on real processes."""

import base64
import http.client
import json
import signal
import ssl
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from tests.support.command import KUBETTE, kubette_up, run_kubette
from tests.telemetry.scenario import Caller
from tests.telemetry.scraping import Scrape

SECRET = "hunter2-hunter2-hunter2"
ENCODED = base64.b64encode(SECRET.encode()).decode()
DEFAULT = "/api/v1/namespaces/default"


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def records(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It logs and audits all that it can."""
    folder = tmp_path_factory.mktemp("cluster")
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "RequestResponse"}]}
    (folder / "policy").write_text(json.dumps(policy))
    flags = [f"--log-file={folder}/log", f"--audit-log-path={folder}/audit", f"--audit-policy-file={folder}/policy"]
    with kubette_up("--nodes=1", "-v10", "--log-format=json", *flags) as process:
        process.folder, process.call = folder, Caller(process.kubeconfig)
        yield process


def account_token(cluster):
    answer = cluster.call("", "POST", f"{DEFAULT}/serviceaccounts/default/token", {"spec": {}})[1]
    return json.loads(answer)["status"]["token"]


def test_no_token_or_secret_value_is_ever_written(cluster):
    call, secrets = cluster.call, f"{DEFAULT}/secrets"
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"key": SECRET}}
    (cluster.folder / "secret.json").write_text(json.dumps(manifest))
    cluster.kubectl("apply", "-f", cluster.folder / "secret.json")
    cluster.kubectl("run", "reader", "--image=app", '--overrides={"spec":{"imagePullSecrets":[{"name":"a"}]}}')
    token = account_token(cluster)
    codes = [
        call("", *request)[0]
        for request in (
            ("GET", secrets),
            ("PATCH", f"{secrets}/a", {"data": {"key": SECRET}}),
            ("PATCH", f"{secrets}/a", {"data": {"other": ENCODED}}),
            ("POST", secrets, {**manifest, "type": "kubernetes.io/dockerconfigjson"}),
            ("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": SECRET}}),
            ("GET", f"/api?access_token={token}&other={call.token}"),
            ("GET", secrets, None, {"Authorization": f"Bearer {SECRET}"}),
            ("GET", secrets, None, {"Authorization": f"Bearer {token}"}),
            ("DELETE", secrets),
            ("GET", "/version"),
        )
    ]
    assert codes == [200, 422, 200, 422, 201, 200, 401, 403, 200, 200]
    written = json.dumps([records(cluster.folder / name) for name in ("log", "audit")])
    assert written.count("/secrets") > 20
    assert [each for each in (SECRET, ENCODED, token, call.token) if each in written] == []


@contextmanager
def component(folder, *arguments):
    """With `.get(path, token)` for its status port."""
    flags = ["--status-address=0", "-v9", "--log-format=json", f"--log-file={folder}/log"]
    with subprocess.Popen([*KUBETTE, *map(str, arguments), *flags], stdout=subprocess.DEVNULL) as process:
        try:
            (port,) = eventually(lambda: [each["port"] for each in records(folder / "log") if "port" in each])

            def get(path, token=""):
                unverified = ssl._create_unverified_context()
                with closing(http.client.HTTPSConnection("127.0.0.1", port, context=unverified)) as connection:
                    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
                    return (response := connection.getresponse()).status, response.read().decode()

            process.get = get
            yield process
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command", "metric"),
    [
        ("scheduler", "scheduler_pending_pods"),
        ("controllers --controllers=namespace --lease-name=other", "workqueue_depth"),
        ("node --name=lone", "workqueue_depth"),
        ("ship-logs --to={0}/out --positions={0}/positions --logs={0}", "process_cpu_seconds_total"),
    ],
)
def test_a_lone_component_serves_health_to_all_and_metrics_to_the_granted(cluster, tmp_path, command, metric):
    with component(tmp_path, *command.format(tmp_path).split(), f"--kubeconfig={cluster.kubeconfig}") as lone:
        eventually(lambda: Scrape(lone.get("/metrics", cluster.call.token)[1])(metric) is not None)
        eventually(lambda: lone.get("/readyz") == (200, "ok"))
        assert lone.get("/livez?verbose") == (200, "[+]ping ok\nlivez check passed\n")
        assert [lone.get("/metrics", token)[0] for token in ("", "wrong", account_token(cluster))] == [401, 401, 403]
        metrics = Scrape(lone.get("/metrics", cluster.call.token)[1])
        assert metrics("rest_client_requests_total", method="POST", code="201") >= 4
        assert metrics("leader_election_master_status") == (1 if command.startswith(("sch", "con")) else None)
    assert any("tlsHandshakeMilliseconds" in each for each in records(tmp_path / "log"))
    assert cluster.call.token not in (tmp_path / "log").read_text()


def test_a_component_that_cannot_reach_its_cluster_is_alive_but_not_ready(cluster, tmp_path):
    text = cluster.kubeconfig.read_text().replace(cluster.call.address, "127.0.0.1:1")
    (tmp_path / "kubeconfig").write_text(text)
    with component(tmp_path, "scheduler", f"--kubeconfig={tmp_path}/kubeconfig") as lone:
        eventually(lambda: "[-]apiserver failed: the API server did not answer" in lone.get("/readyz")[1])
        assert [lone.get(path, "token")[0] for path in ("/livez", "/readyz", "/metrics")] == [200, 500, 503]


def test_the_log_of_a_killed_process_is_kept_by_the_next(tmp_path):
    """No record is held in a buffer or overwritten at a restart (kubernetes/kubernetes#74837)."""
    flags = ["--disable=scheduler,controllers,node", "-v3", "--log-format=json", f"--log-file={tmp_path}/log"]
    for audit_id in "first", "second":
        with kubette_up(*flags, f"--kubeconfig={tmp_path}/kubeconfig") as process:
            Caller(process.kubeconfig)(audit_id, "GET", "/version")
            process.kill()
    assert [each["audit-ID"] for each in records(tmp_path / "log") if each["msg"] == "HTTP"] == ["first", "second"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("up --log-file={0}/absent/log", "cannot write to {0}/absent/log: No such file"),
        ("up --audit-log-path={0}", "cannot write to {0}: Is a directory"),
        ("up --audit-policy-file=policy", "--audit-policy-file needs --audit-log-path"),
        ("up --otel-endpoint=localhost:4318", "expected a URL such as"),
        ("scheduler --status-address=70000", "expected a port, or HOST:PORT"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(tmp_path, arguments, complaint):
    result = run_kubette(*arguments.format(tmp_path).split())
    assert result.returncode == 2 and complaint.format(tmp_path) in result.stderr and "Traceback" not in result.stderr


def test_what_is_off_is_not_imported():
    program = """if True:
        import sys, kubette
        with kubette.Cluster() as cluster:
            cluster.kubeconfig
        optional = "prometheus", "opentelemetry", "kubette.registry.audit", "kubette.cel", "kubette.kinds.apps"
        print([name for name in sys.modules if name.startswith(optional)])
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
