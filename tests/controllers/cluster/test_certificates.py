import base64

import pytest
from cryptography import x509

from kubette.api.objects import condition_of
from kubette.controllers.cluster.certificates import CLIENT, KUBELET_CLIENT
from tests.controllers.stage import add, settled, start
from tests.support.certificates import signing_request


@pytest.fixture
async def ca(plane):
    keys = plane.identity.credentials
    await start(plane, "csrapproving", "csrsigning", root_ca=lambda: keys.ca_certificate, ca_key=lambda: keys.ca_key)
    return x509.load_pem_x509_certificate(keys.ca_certificate.encode())


async def approved(plane, request):
    await plane.patch(
        request, {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}, subresource="approval"
    )
    return await settled(plane, request)


async def test_an_approved_request_is_signed(plane, ca):
    request = await add(plane, signing_request(CLIENT, "CN=developer"))
    assert request["status"] == {}
    issued = x509.load_pem_x509_certificate(base64.b64decode((await approved(plane, request))["status"]["certificate"]))
    issued.verify_directly_issued_by(ca)
    assert issued.subject.rfc4514_string() == "CN=developer"
    assert (issued.not_valid_after_utc - issued.not_valid_before_utc).total_seconds() == 3600 + 300


async def test_a_request_for_the_wrong_usage_fails(plane, ca):
    request = await approved(plane, await add(plane, signing_request(CLIENT, "CN=developer", ["server auth"])))
    assert condition_of(request, "Failed")["message"] == "invalid usage for client certificate: server auth"
    assert "certificate" not in request["status"]


@pytest.mark.parametrize(("subject", "signed"), [("CN=system:node:n1,O=system:nodes", True), ("CN=developer", False)])
async def test_only_a_kubelet_is_approved_unasked(plane, ca, subject, signed):
    assert ("certificate" in (await add(plane, signing_request(KUBELET_CLIENT, subject)))["status"]) is signed


async def test_an_issued_request_is_deleted_after_an_hour_and_a_pending_one_after_a_day(plane, ca):
    await start(plane, "csrcleaner")
    issued = await approved(plane, await add(plane, signing_request(CLIENT, "CN=developer")))
    pending = await add(plane, signing_request(CLIENT, "CN=developer", name="pending"))
    for seconds, kept in ((3599, [True, True]), (1, [False, True]), (23 * 3600, [False, False])):
        await plane.advance(seconds)
        assert [bool(await plane.current(each)) for each in (issued, pending)] == kept
