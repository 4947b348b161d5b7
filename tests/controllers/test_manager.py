"""Starting controllers: together in one process, and as a command against another cluster."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from kubette.api.errors import InputError
from kubette.cli.commands.controllers import NAME, command
from kubette.controllers.cluster.roles import ClusterRoleAggregationController
from kubette.controllers.manager import start_controllers
from kubette.controllers.names import CONTROLLERS, STAND_INS, select_controllers
from kubette.controllers.settings import Settings
from tests.controllers.stage import core, node, start
from tests.support.served import served


async def test_an_idle_cluster_has_no_timers(plane):
    await plane.create(node("n1"))
    keys = dict.fromkeys(("root_ca", "ca_key", "tokens"), lambda: "unused") | {
        "api_endpoint": lambda: ("192.0.2.1", 6443)
    }
    await start(plane, *CONTROLLERS, **keys)
    await plane.advance(3600)  # the node's event expires
    assert plane.scope.clock.next_due() is None


async def test_a_controller_that_crashes_leaves_the_others_running(plane, monkeypatch):
    def broken(self, context):
        raise RuntimeError("a bug")

    monkeypatch.setattr(ClusterRoleAggregationController, "__init__", broken)
    scope, crashes = plane.scope.child("controllers"), []
    scope.on_crash = lambda where, error: crashes.append(where)
    started = start_controllers(plane.client, scope, ["clusterrole-aggregation", "serviceaccount"], Settings())
    await plane.settle()
    assert (list(started), crashes) == (["serviceaccount"], ["starting controller clusterrole-aggregation"])
    assert await plane.current(core("ServiceAccount", "default", namespace="kube-system"))


def test_controllers_are_selected_by_name():
    assert set(CONTROLLERS) - set(select_controllers("*")) == set(STAND_INS)
    assert set(select_controllers("*, -podgc,service")) ^ set(select_controllers("*")) == {"podgc", "service"}
    for selection, complaint in (("podgc,nodes", "no controller is named 'nodes'"), ("-podgc", "selects no")):
        with pytest.raises(InputError, match=complaint):
            select_controllers(selection)


@pytest.mark.parametrize("option", ["root_ca_file", "cluster_signing_key_file", "service_account_private_key_file"])
def test_a_file_that_holds_no_key_is_named(plane, tmp_path, option):
    (ca := tmp_path / "ca.crt").write_text(plane.identity.credentials.ca_certificate)
    (wrong := tmp_path / "wrong.pem").write_text("not PEM")
    with pytest.raises(InputError, match=r"wrong\.pem"):
        files = {"kubeconfig": tmp_path / "absent", "root_ca_file": ca, option: wrong}
        command([f"--{name.replace('_', '-')}={path}" for name, path in files.items()], standalone_mode=False)


@contextmanager
def standalone(cluster):
    arguments = [sys.executable, "-m", "kubette", "controllers", "--kubeconfig", str(cluster.kubeconfig), "-v1"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Waiting to acquire" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def test_a_standby_takes_over_from_a_leader_that_is_stopped():
    """A leader that shut down kept its Lease, so the standby waited for it to run out (Kubernetes #71490)."""
    with served(disable=["controllers", "scheduler", "node"], nodes=0) as cluster, standalone(cluster) as leader:
        cluster.wait("configmap", "kube-root-ca.crt")
        with standalone(cluster):
            leader.send_signal(signal.SIGTERM)
            assert leader.wait() == 0
            # Well before the lease would have run out.
            cluster.wait(
                "lease", NAME, lambda lease: lease["spec"]["leaseTransitions"] == 1, namespace="kube-system", timeout=12
            )
            cluster.apply(core("Namespace", "later"))
            cluster.wait("serviceaccount", "default", namespace="later")
