"""Injected faults, as the official client sees them over HTTP."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from kubernetes import client, config

import kubette
from kubette.cluster.faults.spec import read_faults
from tests.support.command import kubette_up
from tests.support.objects import config_map, pod


@pytest.fixture
def core(cluster):
    configuration = client.Configuration.get_default_copy()
    configuration.retries = False
    with client.ApiClient(configuration) as connection:
        yield client.CoreV1Api(connection)


def status_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except client.ApiException as error:
        return error.status
    return 200


def open_watch(core, cluster):
    revision = cluster.apply(config_map("first"))["metadata"]["resourceVersion"]
    response = core.list_namespaced_config_map("default", watch=True, resource_version=revision, _preload_content=False)
    return (json.loads(line) for line in response)


def test_a_status_hits_only_matching_requests_and_only_so_many_times(cluster, core):
    cluster.apply([config_map("a"), config_map("b")])
    fault = cluster.inject(status=409, verb="patch", resource="cm", name="a", times=2)
    cluster.apply(config_map("a", unaffected="yes"))
    codes = [status_of(core.patch_namespaced_config_map, name, "default", {"data": {}}) for name in "abaa"]
    assert (codes, fault.hits) == ([409, 200, 409, 200], 2)
    assert [each["code"] for each in cluster.requests(verb="patch", name="a")] == [409, 409, 200]


def test_a_429_says_when_to_retry(cluster, core):
    with cluster.inject(status=429, retry_after=7), pytest.raises(client.ApiException) as refusal:
        core.list_node()
    assert refusal.value.headers["Retry-After"] == "7"
    assert status_of(core.list_node) == 200


def test_a_write_lands_although_its_reply_is_lost(cluster, core):
    cluster.inject(lose_reply=True, verb="create", times=1)
    with pytest.raises(urllib3.exceptions.ProtocolError):
        core.create_namespaced_config_map("default", config_map())
    assert status_of(core.create_namespaced_config_map, "default", config_map()) == 409


def test_a_held_call_waits_for_the_test(cluster, core):
    held = cluster.inject(hold=True, verb="create")
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(status_of, core.create_namespaced_config_map, "default", config_map())
        held.wait()
        cluster.apply(config_map())
        held.release()
        assert slow.result() == 409


def test_a_delay_is_in_the_clusters_time(cluster, core):
    delayed = cluster.inject(delay=600, resource="nodes")
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(core.list_node)
        delayed.wait()
        cluster.advance(500)
        assert cluster.requests(resource="nodes")[0]["code"] is None
        cluster.advance(100)
        assert len(slow.result().items) == 3


def test_only_a_read_that_allows_it_is_stale(cluster, core):
    cluster.apply([config_map(v="1"), config_map(v="2")])
    cluster.inject(stale=True)

    def version(**options):
        return (
            core.list_namespaced_config_map("default", field_selector="metadata.name=a", **options).items[0].data["v"]
        )

    assert (version(), version(resource_version="0")) == ("2", "1")


def test_a_dropped_watch_ends_and_an_expired_one_says_410(cluster, core):
    events = open_watch(core, cluster)
    cluster.inject(watch="drop", times=1)
    assert list(events) == []
    events = open_watch(core, cluster)
    cluster.inject(watch="expire", times=1)
    assert [(event["type"], event["object"]["code"]) for event in events] == [("ERROR", 410)]


def test_coalesced_events_show_only_the_net_change(cluster, core):
    events = open_watch(core, cluster)
    with cluster.inject(watch="coalesce", hold=True):
        cluster.apply([config_map("brief"), config_map(v="1"), config_map(v="2")])
        cluster.delete("cm", "brief")
    event = next(events)
    assert (event["type"], event["object"]["data"]) == ("ADDED", {"v": "2"})


def test_a_coalesced_deletion_brings_no_state_that_was_not_seen(cluster, core):
    events = open_watch(core, cluster)
    with cluster.inject(watch="coalesce", hold=True):
        cluster.apply([config_map("first", v="1"), config_map("first", v="2")])
        cluster.delete("cm", "first")
    seen = [(event["type"], event["object"]["data"]["v"]) for event in itertools.islice(events, 2)]
    assert seen == [("MODIFIED", "2"), ("DELETED", "2")]


def test_delayed_events_all_arrive_in_order(cluster, core):
    events = open_watch(core, cluster)
    late = cluster.inject(delay=600, verb="watch", times=1)
    cluster.apply([config_map(v="1"), config_map(v="2")])
    late.wait()
    with ThreadPoolExecutor(1) as thread:
        read = thread.submit(lambda: [event["object"]["data"]["v"] for event in itertools.islice(events, 2)])
        cluster.advance(500)
        assert not read.done()
        cluster.advance(100)
        assert read.result() == ["1", "2"]


@pytest.mark.parametrize("status", [401, 403, 500, 503, 504])
def test_a_refused_write_does_not_land(cluster, core, status):
    cluster.inject(status=status, times=1)
    assert [status_of(core.create_namespaced_config_map, "default", config_map()) for _ in range(2)] == [status, 200]


def test_faults_from_a_file_hit_another_process_alike_for_one_seed(tmp_path):
    (path := tmp_path / "faults.yaml").write_text(
        "- {status: 503, resource: nodes, times: 1}\n- {chaos: 0.4, verb: get}"
    )

    def outcomes():
        with kubette_up("--faults", path, "--seed", 3, "--disable", "scheduler,controllers") as up:
            configuration = client.Configuration()
            config.load_kube_config(str(up.kubeconfig), client_configuration=configuration)
            configuration.retries = False
            with client.ApiClient(configuration) as connection:
                return [status_of(client.CoreV1Api(connection).read_node, "node-1") for _ in range(10)]

    first = outcomes()
    assert first[0] == 503
    assert {200} < set(first[1:]) <= {200, 429, 500}
    assert outcomes() == first


def test_the_clusters_own_parts_are_hit_only_by_name(cluster):
    cluster.inject(status=500)
    held = cluster.inject(user="system:kube-scheduler", resource="pods/binding", hold=True)
    cluster.apply(pod())
    held.wait()
    assert "nodeName" not in cluster.get("pod", "a")["spec"]
    held.release()
    cluster.wait("pod", "a", "Ready")


async def test_chaos_is_seeded_and_draws_only_what_a_request_can_suffer():
    async def outcomes(seed):
        with kubette.Cluster(seed=seed) as cluster:
            cluster.inject(chaos=0.3, verb="get", resource="nodes")
            me, codes = cluster.aio.client(), []
            for _ in range(12):
                try:
                    await me.get("node", "node-1")
                    codes.append(200)
                except kubette.ApiError as error:
                    codes.append(error.code)
            return codes

    first = await outcomes(3)
    assert first == await outcomes(3)
    assert {200} < set(first) <= {200, 429, 500}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({}, "say what goes wrong"),
        ({"status": 409, "verb": "get"}, "only a write"),
        ({"status": 418}, "418"),
        ({"status": 500, "verb": "post"}, "'post' is not one of"),
        ({"stauts": 500}, "stauts"),
        ({"status": 500, "stale": True}, "a fault of its own"),
        ({"watch": "coalesce"}, "add delay or hold"),
    ],
)
def test_an_impossible_fault_is_refused_with_its_line(tmp_path, rule, cause):
    (path := tmp_path / "faults.yaml").write_text(f"status: 500\n---\n{json.dumps(rule)}")
    with pytest.raises(kubette.InputError, match=f"faults.yaml:3: .*{cause}"):
        read_faults(path)
