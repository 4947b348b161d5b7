"""What a suite that comes from kind or envtest relies on."""

import json

import pytest

from kubette import ApiError, Cluster, InputError
from kubette.api.pods import is_ready
from tests.support.command import run_kubette
from tests.support.programs import kubectl_for

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
POD["spec"] = {"serviceAccountName": "absent", "containers": [{"name": "a", "image": "a"}]}


def whoami(kubeconfig):
    info = json.loads(kubectl_for(kubeconfig)("auth", "whoami", "-o", "json"))["status"]["userInfo"]
    return info["username"], info["groups"]


def test_like_kind_has_system_pods_and_kubeadms_administrator_after_a_restart_too(tmp_path):
    for _ in range(2):
        with Cluster(like="kind", nodes=1, data_dir=tmp_path) as cluster:
            pods = cluster.list("pods", namespace="kube-system")
            assert [is_ready(pod) for pod in pods] == [True] * 8
            assert whoami(cluster.kubeconfig) == (
                "kubernetes-admin",
                ["kubeadm:cluster-admins", "system:authenticated"],
            )
            assert "metrics.k8s.io" not in kubectl_for(cluster.kubeconfig)("api-versions")


def test_the_system_pods_of_kind_do_not_stop_a_drain():
    with Cluster(like="kind") as cluster:
        kubectl_for(cluster.kubeconfig)("drain", "node-1", "--ignore-daemonsets")


def test_the_metrics_api_can_be_left_out_alone():
    with Cluster(disable="metrics") as cluster:
        assert "Metrics API not available" in kubectl_for(cluster.kubeconfig).run("top", "nodes").stderr


def test_an_admission_plugin_can_be_turned_off():
    with Cluster() as cluster, pytest.raises(ApiError, match="service account"):
        cluster.create(POD)
    with Cluster(disable_admission="ServiceAccount") as cluster:
        assert "volumes" not in cluster.create(POD)["spec"]
        cluster.wait("pod", "a", "Ready")
    with pytest.raises(InputError, match="did you mean ServiceAccount"):
        Cluster(disable_admission="serviceAccounts")


def test_run_tells_envtest_to_use_the_cluster():
    assert run_kubette("run", "--nodes", 0, "--", "printenv", "USE_EXISTING_CLUSTER").stdout == "true\n"


def test_another_identity_has_only_its_own_rights():
    with Cluster(nodes=0) as cluster:
        user = cluster.kubeconfig_for(user="dana", groups=["developers"])
        account = cluster.kubeconfig_for(service_account="kube-system/default")
        assert whoami(user) == ("dana", ["developers", "system:authenticated"])
        cluster.advance(7200)
        assert '"system:serviceaccount:kube-system:default" cannot' in kubectl_for(account).run("get", "pods").stderr
        with pytest.raises(InputError, match="no ServiceAccount 'absent'"):
            cluster.kubeconfig_for(service_account="absent")
        for wrong in ({}, {"user": "a", "groups": "admins"}, {"user": "a" * 65}, {"user": "a", "service_account": "b"}):
            with pytest.raises(InputError):
                cluster.kubeconfig_for(**wrong)
    assert not user.exists()
