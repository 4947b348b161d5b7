"""The guard, in a pytest of its own. The user's "real" cluster is a loopback server that records what reaches it."""

import http.server
import json
import threading

import pytest

from tests.support.pytests import run_pytest
from tools import binaries

PRELUDE = """
import asyncio, os, subprocess, urllib.request
import httpx, pykube, pytest, requests, uvloop
from kubernetes import client, config
from kubette.testing import explore

KUBECTL, PORT, PROXY = os.environ["KUBECTL"], int(os.environ["PORT"]), os.environ["PROXY"]
URL, REAL_FILE = f"http://127.0.0.1:{PORT}", os.path.expanduser("~/.kube/config")
refused = lambda: pytest.raises(RuntimeError, match="reaches only kubette")

def kubectl(*words, **options):
    return subprocess.run([KUBECTL, *words], capture_output=True, text=True, **options)

def write(name):
    config.load_kube_config()
    client.CoreV1Api().create_namespaced_config_map("default", {"metadata": {"name": name}})

def plain(name):
    assert "KUBECONFIG" not in os.environ
    requests.get(f"{URL}/allowed/{name}")
"""

ANY_LIBRARY = """
PYKUBE, SESSION, ENV = pykube.HTTPClient(pykube.KubeConfig.from_file()), requests.Session(), dict(os.environ)
PYKUBE.session.get(f"{URL}/allowed/pykube")
SESSION.get(f"{URL}/allowed/keep-alive")

def test_clients_from_before_the_test_and_their_open_connections(cluster):
    for call in (lambda: list(pykube.Pod.objects(PYKUBE)), lambda: SESSION.get(URL)):
        with refused():
            call()

@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.1", "0.0.0.0"])
def test_other_names_of_the_server(cluster, host):
    with refused():
        urllib.request.urlopen(f"http://{host}:{PORT}")
    with refused():
        uvloop.run(asyncio.open_connection(host, PORT))

def test_a_proxy(cluster):
    for url in (URL, f"https://localhost:{PORT}"):
        with refused():
            httpx.get(url, proxy=PROXY)
    assert httpx.get("http://127.0.0.1:9/allowed/proxy", proxy=PROXY).status_code == 200

def test_subprocesses(cluster):
    for env in ({}, ENV, ENV | {"KUBECONFIG": REAL_FILE}):
        assert kubectl("get", "nodes", "-o", "name", env=env).stdout.count("node/") == 3
    script = f"test -s ~/.kube/config && unset KUBECONFIG && {KUBECTL} get no -o name"
    assert subprocess.check_output(script, shell=True).count(b"node/") == 3
    assert subprocess.check_output("cat ~/test_user.py", shell=True)
    for flags in (["--kubeconfig", REAL_FILE], [f"--kubeconfig={REAL_FILE}"], [f"--server={URL}"]):
        with refused():
            kubectl("get", "nodes", *flags)
    with refused():
        os.system(f"{KUBECTL} --kubeconfig ~/.kube/config get nodes")

@pytest.mark.kubette(nodes=1)
def test_the_marker_alone():
    write("marked")
    assert kubectl("get", "nodes", "-o", "name").stdout == "node/node-1\\n"

@explore(seeds=1)
async def test_explored(sim):
    assert "refused" in kubectl("create", "configmap", "a").stderr

def test_a_plain_test_afterwards():
    SESSION.get(f"{URL}/allowed/afterwards")
"""

WIDE_FIXTURES = """
@pytest.fixture(scope="session")
def too_wide():
    def attempt():
        assert "refused" in kubectl("create", "configmap", "a").stderr
        with pytest.raises(RuntimeError, match="module_cluster"):
            write("a")
        with refused():
            requests.get(URL)

    attempt()
    yield client.CoreV1Api()
    attempt()

@pytest.fixture(scope="module")
def of_plain_tests():
    plain("set-up")
    yield
    plain("tear-down")

@pytest.fixture(scope="module")
def installed():
    write("installed")
    yield
    assert kubectl("delete", "configmap", "installed").returncode == 0

def test_plain(of_plain_tests):
    plain("test")

def test_a_wide_fixtures_client_follows_the_test(too_wide, cluster):
    assert len(too_wide.list_node().items) == 3

@pytest.mark.parametrize("count", [1, 2])
def test_one_cluster_for_the_module(installed, module_cluster, count):
    write(f"test-{count}")
    assert len(module_cluster.requests(verb="create", resource="configmaps")) == 1 + count

def test_the_narrowest_cluster_is_the_default(session_cluster, cluster):
    write("narrow")
    assert cluster.get("configmap", "narrow") and not session_cluster.requests()

def test_one_cluster_for_the_session(session_cluster):
    write("shared")
"""

LAST_MODULE = """
def test_the_sessions_cluster_is_kept(session_cluster):
    assert session_cluster.get("configmap", "shared")

@pytest.mark.xfail(raises=pytest.fail.Exception, strict=True)
@pytest.mark.kubette(nodes=1)
def test_options_that_cannot_apply_are_refused(module_cluster):
    pass

def test_a_plain_test_during_which_the_session_ends():
    plain("last")
"""


class Recorder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.paths.append(self.path.rpartition("/allowed/")[2])
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST = do_DELETE = do_CONNECT = answer


@pytest.fixture
def serve():
    servers = []

    def start():
        servers.append(server := http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder))
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_only_tests_that_do_not_use_kubette_reach_the_real_cluster(tmp_path, serve):
    real, proxy = serve(), serve()
    config = {
        "current-context": "real",
        "clusters": [{"name": "real", "cluster": {"server": f"http://localhost:{real.server_port}"}}],
        "users": [{"name": "me", "user": {"token": "secret"}}],
        "contexts": [{"name": "real", "context": {"cluster": "real", "user": "me"}}],
    }
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(config))
    for name, source in {"user": ANY_LIBRARY, "wide": WIDE_FIXTURES, "zzz": LAST_MODULE}.items():
        (tmp_path / f"test_{name}.py").write_text(PRELUDE + source)
    result = run_pytest(tmp_path, KUBECTL=binaries.path("kubectl"), PORT=str(real.server_port), PROXY=proxy.url)
    assert result.returncode == 0 and "18 passed, 1 xfailed" in result.stdout, result.stdout + result.stderr
    assert real.paths == ["pykube", "keep-alive", "afterwards", "set-up", "test", "tear-down", "last"]
    assert proxy.paths == ["proxy"]
