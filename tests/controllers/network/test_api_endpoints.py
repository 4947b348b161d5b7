import pytest

import kubette
from kubette.api.resources import ENDPOINT_SLICES, ENDPOINTS, SERVICES
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from tests.controllers.stage import settled, start


async def test_the_objects_come_back_and_follow_the_address(plane):
    controllers = await start(plane, "apiserver-endpoints", api_endpoint=lambda: ("192.0.2.1", 6443))
    [endpoints], [endpoint_slice] = await plane.client.list(ENDPOINTS), await plane.client.list(ENDPOINT_SLICES)
    await plane.delete(endpoint_slice)
    await plane.patch(endpoints, {"subsets": None})
    assert (await settled(plane, endpoint_slice))["endpoints"][0]["addresses"] == ["192.0.2.1"]
    assert (await plane.current(endpoints))["subsets"] == endpoints["subsets"]
    await controllers.stop()
    await start(plane, "apiserver-endpoints", api_endpoint=lambda: ("2001:db8::1", 8443))
    moved = await plane.current(endpoint_slice)
    assert (moved["addressType"], moved["ports"][0]["port"]) == ("IPv6", 8443)


def test_a_cluster_starts_with_one_slice_for_its_api_server():
    with kubette.Cluster() as cluster:
        [endpoint_slice] = cluster.list("endpointslices", labels="kubernetes.io/service-name=kubernetes")
        [subset] = cluster.get("endpoints", "kubernetes")["subsets"]
        assert endpoint_slice["endpoints"][0]["addresses"] == [subset["addresses"][0]["ip"]]
        assert subset["ports"][0]["port"] == cluster.get("service", "kubernetes")["spec"]["ports"][0]["targetPort"]


async def test_an_advertised_address_is_published_with_the_real_port():
    async with Parts(Options(nodes=0, advertise_address="192.0.2.7")).running() as parts:
        await parts.scope.settle()
        [subset] = (await parts.client.get(ENDPOINTS, "default", "kubernetes"))["subsets"]
        [port] = (await parts.client.get(SERVICES, "default", "kubernetes"))["spec"]["ports"]
        assert subset["addresses"] == [{"ip": "192.0.2.7"}]
        assert subset["ports"][0]["port"] == port["targetPort"] == parts.server.port


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "api.example.com"])
def test_an_address_that_endpoints_cannot_hold_is_refused(address):
    with pytest.raises(kubette.InputError, match="cannot advertise"):
        Options(advertise_address=address)
