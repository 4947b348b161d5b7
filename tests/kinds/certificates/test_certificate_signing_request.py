"""A signing request from its creation to its certificate, and who may move it along."""

import base64
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubette.api.requests import User
from kubette.api.resources import CERTIFICATE_SIGNING_REQUESTS as REQUESTS
from kubette.formats import pem
from tests.support.refusals import causes, manifest, refusal

KEY = ec.generate_private_key(ec.SECP256R1())
APPROVED, DENIED = ({"type": each, "status": "True"} for each in ("Approved", "Denied"))
RBAC = "rbac.authorization.k8s.io"


def encoded(data):
    return base64.b64encode(data).decode()


def subject(organization):
    return x509.Name([x509.NameAttribute(x509.OID_ORGANIZATION_NAME, organization)])


def signing_request(signer="example.com/a", organization="team"):
    signed = x509.CertificateSigningRequestBuilder(subject(organization)).sign(KEY, hashes.SHA256())
    spec = {"request": encoded(signed.public_bytes(serialization.Encoding.PEM)), "signerName": signer}
    spec |= {"usages": ["client auth"], "username": "forged"}
    return manifest("CertificateSigningRequest", api_version="certificates.k8s.io/v1", spec=spec)


def certificate(serial=1):
    name, start, end = subject("team"), datetime(2026, 1, 1), datetime(2027, 1, 1)
    signed = x509.CertificateBuilder(name, name, KEY.public_key(), serial, start, end).sign(KEY, hashes.SHA256())
    return encoded(signed.public_bytes(serialization.Encoding.PEM))


async def test_each_subresource_writes_only_its_own_part(plane):
    def write(subresource, **status):
        return plane.patch(created, {"status": status}, subresource=subresource)

    created = await plane.create(signing_request())
    assert created["spec"]["username"] == "admin"
    assert await causes(write("status", conditions=[APPROVED])) == {"Forbidden status.conditions"}
    approved = await write("approval", conditions=[APPROVED], certificate=certificate())
    stamps = dict.fromkeys(("lastUpdateTime", "lastTransitionTime"), "2026-01-01T00:00:00Z")
    assert approved["status"] == {"conditions": [APPROVED | stamps]}
    assert await causes(write("approval", conditions=[DENIED])) == {"Forbidden status.conditions"}
    assert await causes(write("approval", conditions=[APPROVED, DENIED])) == {"Invalid status.conditions"}
    assert await causes(write("status", certificate=encoded(b"text"))) == {"Invalid status.certificate"}
    issued = await write("status", certificate=certificate())
    assert plane.registry.catalog[REQUESTS].cells(issued, plane.scope.now())[-1] == "Approved,Issued"
    assert await causes(write("status", certificate=certificate(2))) == {"Forbidden status.certificate"}


@pytest.mark.parametrize(
    ("verb", "subresource", "status"),
    [("approve", "approval", {"conditions": [APPROVED]}), ("sign", "status", {"certificate": certificate()})],
    ids=["approve", "sign"],
)
async def test_moving_a_request_along_takes_a_permission_on_its_signer(plane, verb, subresource, status):
    def write():
        return client.patch(REQUESTS, "", "a", {"status": status}, subresource=subresource)

    client, group = plane.registry.client(User("operator")), {"apiGroups": ["certificates.k8s.io"]}
    rules = [group | {"resources": [f"certificatesigningrequests/{subresource}"], "verbs": ["patch"]}]
    role = await plane.create(manifest("ClusterRole", api_version=f"{RBAC}/v1", rules=rules))
    bound = {"roleRef": {"kind": "ClusterRole", "name": "a"}, "subjects": [{"kind": "User", "name": "operator"}]}
    await plane.create(manifest("ClusterRoleBinding", api_version=f"{RBAC}/v1", **bound))
    await plane.create(signing_request())
    assert f'not permitted to {verb} requests with signerName "example.com/a"' in (await refusal(write())).message
    on_signers = group | {"resources": ["signers"], "resourceNames": ["example.com/*"], "verbs": [verb]}
    await plane.patch(role, {"rules": [*rules, on_signers]})
    assert (await write())["status"].keys() == status.keys()


async def test_no_client_certificate_can_be_asked_for_the_masters_group(plane):
    refused = await refusal(plane.create(signing_request("kubernetes.io/kube-apiserver-client", "system:masters")))
    assert refused.code == 403
    await plane.create(signing_request("example.com/a", "system:masters"))


def test_the_key_of_a_tls_secret_must_fit_its_certificate():
    def private(key):
        form = serialization.PrivateFormat.PKCS8
        return encoded(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))

    assert pem.key_pair_problem(certificate(), private(KEY)) is None
    assert "does not match" in pem.key_pair_problem(certificate(), private(ec.generate_private_key(ec.SECP256R1())))
    assert "any PEM data in key input" in pem.key_pair_problem(certificate(), "")
