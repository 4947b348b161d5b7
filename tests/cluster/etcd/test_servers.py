"""Two `kubette up` processes on three members of etcd are one cluster. The tests share them, and the last is rough."""

import asyncio
import contextlib
import ssl

import pytest
import pytest_asyncio

from tests.support.programs import kubectl_for
from tools.etcd import etcd
from tools.faults.servers import Server, until

pytestmark = pytest.mark.asyncio(loop_scope="module")
CORE = "/api/v1/namespaces/default"
CONFIG_MAPS, SERVICES = f"{CORE}/configmaps", f"{CORE}/services"


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    with etcd(tmp_path_factory.mktemp("etcd"), 3) as members:
        yield members


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def servers(members, tmp_path_factory):
    """Started at the same moment on an empty etcd. The second is on another address of the loopback."""
    folder, urls = tmp_path_factory.mktemp("servers"), members.urls
    async with (
        Server(folder / "a", "--etcd", ",".join(urls)) as a,
        Server(folder / "b", "--etcd", ",".join(urls[::-1]), "--tls-name=b.test", address="127.0.0.2") as b,
    ):
        await asyncio.gather(a.start(), b.start())
        yield a, b


async def test_they_share_a_ca_a_signing_key_and_their_nodes(servers):
    a, b = servers
    assert (a.ca, a.token) == (b.ca, b.token)
    await a.must("POST", f"{CORE}/serviceaccounts", named("robot"))
    token = (await b.must("POST", f"{CORE}/serviceaccounts/robot/token", {}))["status"]["token"]
    review = await a.ask("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, token=token)
    assert review.body["status"]["userInfo"]["username"] == "system:serviceaccount:default:robot"
    assert len((await a.must("GET", "/api/v1/nodes"))["items"]) == 3


async def test_each_reads_at_once_what_the_other_wrote(servers):
    await servers[0].must("POST", CONFIG_MAPS, named("turns"))
    for turn in range(30):
        written = await servers[turn % 2].must("PUT", f"{CONFIG_MAPS}/turns", named("turns", data={"n": str(turn)}))
        assert await servers[1 - turn % 2].must("GET", f"{CONFIG_MAPS}/turns") == written


async def test_a_paged_list_and_then_its_watch_continue_on_the_other(servers):
    a, b = servers
    await a.must("POST", "/api/v1/namespaces", named("paged"))
    secrets = "/api/v1/namespaces/paged/secrets"
    created = [await b.must("POST", secrets, named(name)) for name in "abd"]
    first = await a.must("GET", f"{secrets}?limit=2")
    await a.must("POST", secrets, named("c"))
    await b.must("DELETE", f"{secrets}/d")
    second = await b.must("GET", f"{secrets}?limit=2&continue={first['metadata']['continue']}")
    assert [item["metadata"] for item in first["items"] + second["items"]] == [each["metadata"] for each in created]
    revision = second["metadata"]["resourceVersion"]
    for server, expected in ((a, ("ADDED", "c")), (b, ("DELETED", "d"))):
        async with contextlib.aclosing(server.watch(secrets, revision)) as events:
            event = await anext(events)
        assert (event["type"], event["object"]["metadata"]["name"]) == expected
        revision = event["object"]["metadata"]["resourceVersion"]


async def test_a_definition_made_on_one_is_served_by_the_other(servers):
    a, b = servers
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    names = {"plural": "widgets", "kind": "Widget"}
    spec = {"group": "example.com", "scope": "Cluster", "names": names, "versions": [version]}
    await a.must(
        "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", named("widgets.example.com", spec=spec)
    )
    for server in servers:
        await server.until(200, "/apis/example.com/v1/widgets")
    widget = await b.must(
        "POST", "/apis/example.com/v1/widgets", named("w", apiVersion="example.com/v1", kind="Widget")
    )
    assert await a.must("GET", "/apis/example.com/v1/widgets/w") == widget


@pytest.mark.parametrize("spec", [{"clusterIP": "10.96.0.50"}, {"ports": [{"port": 80, "nodePort": 30050}]}])
async def test_of_rivals_for_an_address_one_wins_and_the_next_can_have_it_at_once(servers, spec):
    body = {"metadata": {"generateName": "rival-"}, "spec": {"type": "NodePort", "ports": [{"port": 80}], **spec}}
    answers = await asyncio.gather(*(server.ask("POST", SERVICES, body) for server in servers * 6))
    assert sorted(answer.code for answer in answers) == [201] + [422] * 11
    winner = next(answer.body for answer in answers if answer.code == 201)
    for giver, taker in (servers, servers[::-1]):
        await giver.must("DELETE", f"{SERVICES}/{winner['metadata']['name']}")
        winner = await taker.must("POST", SERVICES, body)


async def test_together_they_never_exceed_a_quota(servers):
    a, namespace = servers[0], "/api/v1/namespaces/limited"
    await a.must("POST", "/api/v1/namespaces", named("limited"))
    await a.must("POST", f"{namespace}/resourcequotas", named("q", spec={"hard": {"secrets": "3"}}))

    async def is_counted():
        return all(
            [(await each.must("GET", f"{namespace}/resourcequotas/q"))["status"].get("used") for each in servers]
        )

    await until(is_counted, "the quota's status")
    asks = (server.ask("POST", f"{namespace}/secrets", named(f"s{n}")) for n, server in enumerate(servers * 5))
    assert 1 <= [answer.code for answer in await asyncio.gather(*asks)].count(201) <= 3


async def test_both_serve_logs_exec_and_metrics_though_one_runs_the_agent(servers):
    a = servers[0]
    await a.until(200, f"{CORE}/serviceaccounts/default")
    pod = named("talker", spec={"containers": [{"name": "main", "image": "app:1"}]})
    pod["metadata"]["annotations"] = {"kubette.dev/script": '{"logs": "hello", "exec": {"date": "noon"}}'}
    await a.must("POST", f"{CORE}/pods", pod)
    for server in servers:
        kubectl = kubectl_for(server.kubeconfig)
        await server.until(200, "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods/talker")
        assert await server.must("GET", f"{CORE}/pods/talker/log") == "hello"
        assert kubectl("exec", "talker", "--", "date").strip() == "noon"
        assert len((await server.must("GET", "/apis/metrics.k8s.io/v1beta1/nodes"))["items"]) == 3


async def test_bind_listens_on_that_address_alone_under_the_extra_name(servers):
    b = servers[1]
    _, writer = await asyncio.open_connection("127.0.0.2", b.port, ssl=b.tls, server_hostname="b.test")
    writer.transport.abort()
    with pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.open_connection("127.0.0.2", b.port, ssl=b.tls, server_hostname="c.test")
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.3", b.port)


async def test_only_health_and_version_are_served_without_credentials(servers):
    b = servers[1]
    paths = [*(await b.must("GET", "/"))["paths"], "/", "/metrics", "/api/v1/secrets", f"{CORE}/pods/talker/log", "/no"]
    served = {path for path in paths if (await b.ask("GET", path, token="")).code != 401}
    assert served == {"/healthz", "/livez", "/readyz", "/version"}


async def test_without_a_quorum_they_refuse_and_say_why_and_then_recover(servers, members):
    a, b = servers
    leader = members.leader()
    lost = [leader, (leader + 1) % 3]
    for index in lost:
        members.kill(index)
    await until(lambda: not members.metric((leader + 2) % 3, "etcd_server_has_leader"), "the last member to notice")
    *refusals, ready = await asyncio.gather(
        a.ask("POST", CONFIG_MAPS, named("late")), b.ask("GET", CONFIG_MAPS), a.until(500, "/readyz")
    )
    for code, status in refusals:
        assert (code, status["details"]) == (503, {"retryAfterSeconds": 1})
    assert "[-]etcd failed: etcd is unavailable or has no quorum" in ready
    assert "[-]etcd failed: reason withheld" in (await a.ask("GET", "/readyz", token="")).body
    members.start(lost[0])
    for server in servers:
        await server.until(200, "/readyz")
    await b.must("POST", CONFIG_MAPS, named("late"))
    assert "Traceback" not in a.log.read_text() + b.log.read_text()
