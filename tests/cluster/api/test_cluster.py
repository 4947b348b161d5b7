import threading

import pytest

import kubette
from tests.support.objects import config_map, crd, deployment, job, namespace, pod, widget


def test_objects_are_copied_in_and_out(cluster):
    given = config_map(colour="red")
    cluster.apply(given)["data"]["colour"] = "blue"
    given["data"]["colour"] = "green"
    cluster.list("cm")[0]["data"].clear()
    assert cluster.get("configmap", "a")["data"] == {"colour": "red"}


@pytest.mark.parametrize("kind", ["deploy", "deployment", "Deployment", "deployments.apps", "deployments.v1.apps"])
def test_kinds_go_by_kubectls_names(cluster, kind):
    cluster.apply(deployment())
    assert cluster.get(kind, "web")["kind"] == "Deployment"


def test_an_unknown_kind_gets_a_suggestion(cluster):
    with pytest.raises(kubette.InputError, match="did you mean deployments"):
        cluster.list("deploymnts")


def test_apply_orders_foundations_first_and_returns_results_in_the_given_order(cluster):
    placed = pod()
    placed["metadata"]["namespace"] = "team"
    results = cluster.apply([widget(), placed, crd(), namespace("team")])
    assert [each["kind"] for each in results] == ["Widget", "Pod", "CustomResourceDefinition", "Namespace"]
    assert [each["metadata"]["name"] for each in cluster.list("pods", namespace=None)] == ["a"]


def test_apply_takes_back_what_get_returned(cluster):
    found = cluster.apply(config_map(a="1"))
    found["data"]["a"] = "2"
    assert cluster.apply(found)["data"] == {"a": "2"}


def test_a_refused_manifest_names_its_file_and_line(cluster, tmp_path):
    path = tmp_path / "app.yaml"
    path.write_text("---\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: Not_Valid}\n")
    with pytest.raises(kubette.ApiError) as refusal:
        cluster.apply(path)
    assert refusal.value.code == 422
    assert refusal.value.__notes__ == [f"in {path}:3"]


def test_create_update_patch_and_delete(cluster):
    first = cluster.create(config_map(a="1"))
    with pytest.raises(kubette.AlreadyExists):
        cluster.create(config_map())
    assert cluster.patch("cm", "a", {"data": {"b": "2"}})["data"] == {"a": "1", "b": "2"}
    assert cluster.patch("cm", "a", [{"op": "remove", "path": "/data/a"}])["data"] == {"b": "2"}
    with pytest.raises(kubette.Conflict):
        cluster.update(first)
    cluster.delete("cm", "a")
    with pytest.raises(kubette.NotFound):
        cluster.get("cm", "a")


def test_a_job_takes_its_scripted_time(cluster):
    cluster.script(image="etl:*", seconds=90, logs="done")
    cluster.apply(job(image="etl:1"))
    cluster.advance(60)
    assert "succeeded" not in cluster.get("job", "etl")["status"]
    cluster.advance(30)
    assert cluster.wait("job", "etl", "Complete")["status"]["succeeded"] == 1
    assert cluster.logs("job", "etl") == "done"


def test_waits_function_runs_on_the_callers_thread_and_may_use_the_cluster(cluster):
    threads = set()

    def is_rolled_out(found):
        threads.add(threading.current_thread())
        return found["status"]["readyReplicas"] == len(cluster.list("pods", labels={"app": "web"})) == 2

    cluster.apply(deployment())
    cluster.wait("deployment", "web", is_rolled_out)
    assert threads == {threading.current_thread()}


def test_a_failed_wait_says_what_it_saw_and_why(cluster):
    cluster.apply(pod(cpu="100"))
    cluster.settle()
    with pytest.raises(TimeoutError) as failure:
        cluster.wait("pod", "a", "Ready", timeout=0.01)
    for part in ("Pod default/a did not become Ready", "phase: Pending", "3 Insufficient cpu", "at rest"):
        assert part in str(failure.value)


def test_waiting_for_deletion(cluster):
    cluster.apply(deployment())
    cluster.delete("deployment", "web", cascade="foreground")
    cluster.wait("deployment", "web", "deleted")
    assert cluster.list("replicasets") == []


@pytest.mark.kubette(nodes=0, disable="controllers")
def test_added_nodes_take_pods_even_with_no_controllers(cluster):
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
    cluster.add_nodes(1, taints=["gpu=true:NoSchedule"])
    assert cluster.add_nodes(1, cpu="4", zone="east") == ["node-2"]
    cluster.apply(pod())
    assert cluster.wait("pod", "a", "Running")["spec"]["nodeName"] == "node-2"


def test_pods_leave_a_failed_node_when_their_toleration_runs_out(cluster):
    cluster.apply(deployment(replicas=1))
    cluster.settle()
    node = cluster.list("pods")[0]["spec"]["nodeName"]
    cluster.fail_node(node)
    cluster.advance(290)
    assert len(cluster.list("pods")) == 1
    cluster.advance(20)
    cluster.recover_node(node)
    cluster.settle()
    assert [each["spec"]["nodeName"] != node for each in cluster.list("pods")] == [True]


@pytest.fixture(scope="module")
def prepared():
    with kubette.Cluster(nodes=2) as cluster:
        cluster.script(image="etl:*", seconds=1000)
        cluster.apply([crd(), widget(), deployment()])
        cluster.advance(86400)
        return cluster.snapshot()


@pytest.mark.parametrize("attempt", [1, 2])
@pytest.mark.kubette(snapshot="prepared")
def test_a_snapshot_starts_independent_clusters_with_its_objects_clock_and_scripts(cluster, prepared, attempt):
    pods = cluster.list("pods")
    cluster.create(job(image="etl:1"))
    cluster.delete("widget", "a")
    cluster.advance(900)
    assert cluster.now > prepared.time + 900
    assert cluster.get("job", "etl")["status"]["active"] == 1
    assert cluster.list("pods", labels="app=web") == pods
    assert len(cluster.list("nodes")) == 2


def test_a_restart_keeps_objects_revisions_credentials_and_port(tmp_path):
    with kubette.Cluster(data_dir=tmp_path, nodes=2) as cluster:
        cluster.apply(deployment())
        cluster.delete("node", "node-2")
        cluster.advance(120)
        before = cluster.list("pods"), cluster.list("nodes"), cluster.kubeconfig.read_text()
    with kubette.Cluster(data_dir=tmp_path) as cluster:
        cluster.settle()
        assert (cluster.list("pods"), cluster.list("nodes"), cluster.kubeconfig.read_text()) == before


def test_a_kubeconfig_of_other_clusters_is_never_overwritten(tmp_path):
    (path := tmp_path / "config").write_text(text := "clusters: [{name: production}]")
    with pytest.raises(kubette.InputError, match="production"):
        kubette.Cluster(kubeconfig=path).start()
    assert path.read_text() == text


def test_a_stopped_cluster_leaves_no_thread_or_file():
    threads = threading.active_count()
    with kubette.Cluster() as cluster:
        kubeconfig = cluster.kubeconfig
        assert kubeconfig.stat().st_mode & 0o777 == 0o600
    assert (threading.active_count(), kubeconfig.exists()) == (threads, False)
    with pytest.raises(RuntimeError, match="not running"):
        cluster.list("pods")


async def test_the_async_twin_works_from_the_tests_own_loop(cluster):
    events = cluster.aio.watch("configmaps", labels="watched")
    await cluster.aio.apply({**config_map(), "metadata": {"name": "a", "labels": {"watched": "yes"}}})
    kind, found = await anext(events)
    await events.aclose()
    assert (kind, found) == ("ADDED", cluster.get("cm", "a"))


async def test_a_spawned_controllers_exception_fails_the_next_wait(cluster):
    async def broken(client):
        await client.get("pod", "absent")

    cluster.aio.spawn(broken, cluster.aio.client())
    with pytest.raises(kubette.NotFound, match="absent"):
        await cluster.aio.settle()


async def test_a_client_with_groups_is_held_to_rbac(cluster):
    with pytest.raises(kubette.ApiError, match='User "jo" cannot list resource "pods"'):
        await cluster.aio.client(user="jo", groups=[]).list("pods")
