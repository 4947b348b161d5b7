"""The plugin, in a pytest of its own whose user has a "real" cluster that nothing may reach."""

import os
from textwrap import dedent

import pytest

import kubette
from tests.support.objects import config_map
from tests.support.pytests import run_pytest
from tools import binaries

EVERY_CLIENT = """
    import asyncio, os, subprocess
    import kr8s, kubernetes, lightkube, pytest
    from lightkube.resources.core_v1 import Node

    kubernetes.config.load_kube_config()
    MADE_AT_IMPORT = kubernetes.client.CoreV1Api()
    KR8S_AT_IMPORT, LIGHTKUBE_AT_IMPORT = kr8s.api(), lightkube.Client()
    DECOY, DECOY_SETTINGS = os.environ["KUBECONFIG"], kubernetes.client.Configuration.get_default_copy()
    pytestmark = pytest.mark.parametrize("attempt", [1, 2])

    @pytest.fixture
    def unaware():
        yield MADE_AT_IMPORT.list_node().items
        MADE_AT_IMPORT.list_node()

    def test_a_fixture_that_is_named_before_the_cluster(unaware, cluster, attempt):
        assert len(unaware) == 3

    def test_clients_that_are_aimed_at_the_decoy(cluster, attempt):
        for call in (
            lambda: kubernetes.client.CoreV1Api(kubernetes.client.ApiClient(DECOY_SETTINGS)).list_node(),
            lambda: kubernetes.client.CoreV1Api(kubernetes.config.new_client_from_config(DECOY)).list_node(),
            lambda: list(kr8s.api(kubeconfig=DECOY).get("nodes")),
            lambda: list(lightkube.Client(lightkube.KubeConfig.from_file(DECOY)).list(Node)),
        ):
            with pytest.raises(RuntimeError, match="reaches only kubette"):
                call()

    def test_official(cluster, attempt):
        assert len(kubernetes.client.CoreV1Api().list_node().items) == 3
        assert len(MADE_AT_IMPORT.list_node().items) == 3
        with pytest.raises(kubernetes.config.ConfigException):
            kubernetes.config.load_incluster_config()
        for load in (kubernetes.config.load_kube_config, kubernetes.config.load_config):
            load()
            assert len(kubernetes.client.CoreV1Api().list_node().items) == 3

    @pytest.mark.asyncio
    async def test_asyncio_imported_late(cluster, attempt):
        from kubernetes_asyncio import client, config
        for _ in range(2):
            async with client.ApiClient() as api:
                assert len((await client.CoreV1Api(api).list_node()).items) == 3
            await config.load_kube_config()

    def test_kr8s(cluster, attempt):
        assert len(list(kr8s.get("nodes"))) == 3
        with pytest.raises(RuntimeError, match="before the test's cluster"):
            list(KR8S_AT_IMPORT.get("nodes"))

    def test_lightkube(cluster, attempt):
        assert len(list(lightkube.Client().list(Node))) == 3
        with pytest.raises(RuntimeError, match="before the test's cluster"):
            list(LIGHTKUBE_AT_IMPORT.list(Node))

    @pytest.mark.asyncio
    async def test_kopf(cluster, attempt):
        import kopf
        registry, stop = kopf.OperatorRegistry(), asyncio.Event()
        kopf.on.login(registry=registry)(kopf.login_via_client)
        kopf.on.event("nodes", registry=registry)(seen)
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        memo = kopf.Memo(stop=stop)
        scope = {"clusterwide": True, "standalone": True}
        await kopf.operator(registry=registry, settings=settings, memo=memo, stop_flag=stop, **scope)
        assert cluster.requests(verb="list", resource="nodes")

    async def seen(memo, **_):
        memo.stop.set()

    def test_subprocess(cluster, attempt):
        assert subprocess.check_output([os.environ["KUBECTL"], "get", "nodes", "-o", "name"]).count(b"node/") == 3
"""


def run_source(folder, source, *flags, **env):
    (folder / "test_user.py").write_text(dedent(source))
    return run_pytest(folder, *flags, **env)


def test_no_client_reaches_the_users_own_cluster(tmp_path):
    with kubette.Cluster(nodes=0) as decoy:
        in_cluster = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": decoy.url.rpartition(":")[2]}
        (tmp_path / ".kube").mkdir()
        (tmp_path / ".kube/config").write_text(decoy.kubeconfig.read_text())
        result = run_source(tmp_path, EVERY_CLIENT, KUBECTL=binaries.path("kubectl"), **decoy.env, **in_cluster)
        assert "16 passed" in result.stdout, result.stdout + result.stderr
        assert decoy.requests() == []


def test_markers_reports_and_xdist(tmp_path):
    source = """
        import pytest
        pytestmark = pytest.mark.kubette(nodes=1, seed=7)

        @pytest.mark.parametrize("attempt", range(3))
        @pytest.mark.kubette(nodes=2)
        def test_fresh(cluster, attempt):
            cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
            assert len(cluster.list("nodes")) == 2

        async def test_fails(cluster):
            cluster.inject(status=500, resource="widgits")
            container = {"name": "c", "image": "i", "resources": {"requests": {"cpu": "99"}}}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "big"}, "spec": {"containers": [container]}}
            await cluster.aio.client().create(pod)
            cluster.settle()
            assert False

        def test_a_controller_dies_unnoticed(cluster):
            async def controller():
                raise KeyError("lost key")

            cluster.aio.spawn(controller)
            cluster.list("pods")

        @pytest.mark.kubette(nodez=2)
        def test_typo(cluster):
            pass
    """
    output = run_source(tmp_path, source, "-n", "2").stdout
    for part in (
        "1 failed, 4 passed, 2 errors",
        "KeyError: 'lost key'",
        "Faults that matched no request:\n  resource='widgits', status=500",
        "default/big: Unschedulable: 0/1 nodes are available",
        "Pod big: FailedScheduling",
        "create pods default/big -> 201",
        "Its seed was 7",
        "no option 'nodez'",
    ):
        assert part in output


def test_the_plugin_is_free_until_a_test_asks_for_a_cluster(tmp_path):
    source = """
        import sys
        def test_nothing_is_loaded():
            loaded = sorted(name.removeprefix("kubette.") for name in sys.modules if name.startswith("kubette."))
            assert loaded == ["api", "api.version", "testing", "testing.plugin"]
    """
    assert "1 passed" in run_source(tmp_path, source).stdout


def test_a_client_of_another_running_kubette_keeps_its_cluster(request):
    from kubernetes import client, config

    with kubette.Cluster(manifests=config_map("other")) as other:
        core = client.CoreV1Api(config.new_client_from_config(str(other.kubeconfig)))
        request.getfixturevalue("cluster")
        assert core.read_namespaced_config_map("other", "default").metadata.name == "other"


def test_lightkube_and_kopf_ignore_a_mounted_service_account(cluster, tmp_path):
    import kopf
    import lightkube

    for name in ("token", "namespace", "ca.crt"):
        (tmp_path / name).write_text("real")
    assert lightkube.KubeConfig.from_env(service_account=tmp_path).get().cluster.server == cluster.url
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os.path, "exists", lambda path: True)
        assert kopf.login_with_service_account() is None
