"""Accounts, tokens, the root CA, aggregated roles and signed certificates."""

import base64

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubette.api.objects import condition_of
from kubette.api.resources import CLUSTER_ROLES, CONFIG_MAPS, SERVICE_ACCOUNTS
from kubette.controllers.cluster.accounts import ACCOUNT_NAME
from kubette.controllers.cluster.certificates import CLIENT, KUBELET_CLIENT
from tests.controllers.stage import add, core, settled, start


async def test_a_namespace_is_furnished_and_kept_so(plane):
    await start(plane, "serviceaccount", "root-ca-cert-publisher", root_ca=lambda: "PEM")
    await add(plane, core("Namespace", "fresh"))
    account = await plane.client.get(SERVICE_ACCOUNTS, "fresh", "default")
    bundle = await plane.client.get(CONFIG_MAPS, "fresh", "kube-root-ca.crt")
    await plane.delete(account)
    await plane.patch(bundle, {"data": {"ca.crt": "forged", "more": "keys"}})
    assert await settled(plane, account)
    assert (await plane.current(bundle))["data"] == {"ca.crt": "PEM"}


async def test_a_token_secret_works_for_as_long_as_its_account_exists(plane):
    await start(plane, "serviceaccount-token", root_ca=lambda: "PEM", tokens=lambda: plane.identity.tokens)
    plane.pause_watches("serviceaccounts")
    robot = await add(plane, core("ServiceAccount", "robot"))
    wish = core("Secret", "key", {"type": "kubernetes.io/service-account-token"}, annotations={ACCOUNT_NAME: "robot"})
    secret = await add(plane, wish)
    data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
    assert (data["ca.crt"], data["namespace"]) == ("PEM", "default")
    assert plane.registry.authenticate(data["token"]).name == "system:serviceaccount:default:robot"
    plane.resume_watches("serviceaccounts")
    await plane.delete(robot)
    assert await settled(plane, secret) is None


async def test_rules_flow_up_through_aggregated_roles(plane):
    await start(plane, "clusterrole-aggregation")
    rule = {"verbs": ["get"], "apiGroups": ["example.com"], "resources": ["widgets"]}
    fields = {"apiVersion": CLUSTER_ROLES.api_version, "rules": [rule]}
    role = await add(
        plane, core("ClusterRole", "widgets", fields, labels={"rbac.authorization.k8s.io/aggregate-to-view": "true"})
    )
    admin = await plane.client.get(CLUSTER_ROLES, "", "admin")
    assert rule in admin["rules"]
    await plane.delete(role)
    assert (await settled(plane, admin))["rules"] == [each for each in admin["rules"] if each != rule]


def certificate_request(signer, subject, usages=("client auth", "digital signature")):
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    pem = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256()).public_bytes(
        serialization.Encoding.PEM
    )
    spec = {
        "signerName": signer,
        "usages": list(usages),
        "request": base64.b64encode(pem).decode(),
        "expirationSeconds": 3600,
    }
    return core("CertificateSigningRequest", "asked", {"apiVersion": "certificates.k8s.io/v1", "spec": spec})


@pytest.fixture
async def authority(plane):
    keys = plane.identity.credentials
    await start(plane, "csrapproving", "csrsigning", root_ca=lambda: keys.ca_certificate, ca_key=lambda: keys.ca_key)
    return x509.load_pem_x509_certificate(keys.ca_certificate.encode())


async def approved(plane, request):
    await plane.patch(
        request, {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}, subresource="approval"
    )
    return await settled(plane, request)


async def test_an_approved_request_is_signed(plane, authority):
    request = await add(plane, certificate_request(CLIENT, "CN=developer"))
    assert request["status"] == {}
    issued = x509.load_pem_x509_certificate(base64.b64decode((await approved(plane, request))["status"]["certificate"]))
    issued.verify_directly_issued_by(authority)
    assert issued.subject.rfc4514_string() == "CN=developer"
    assert (issued.not_valid_after_utc - issued.not_valid_before_utc).total_seconds() == 3600 + 300


async def test_a_request_for_the_wrong_usage_fails(plane, authority):
    request = await approved(plane, await add(plane, certificate_request(CLIENT, "CN=developer", ["server auth"])))
    assert condition_of(request, "Failed")["message"] == "invalid usage for client certificate: server auth"
    assert "certificate" not in request["status"]


@pytest.mark.parametrize(("subject", "signed"), [("CN=system:node:n1,O=system:nodes", True), ("CN=developer", False)])
async def test_only_a_kubelet_is_approved_unasked(plane, authority, subject, signed):
    assert ("certificate" in (await add(plane, certificate_request(KUBELET_CLIENT, subject)))["status"]) is signed
