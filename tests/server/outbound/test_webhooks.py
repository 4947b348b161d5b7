import json
import ssl
from random import Random

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from kubette.api.interfaces import WebhookFailure
from kubette.client.tls import load_identity
from kubette.cluster.wiring.services import ServiceMap
from kubette.server.auth.credentials import front_proxy_ca, issue, new_credentials
from kubette.server.outbound.service_pods import ServicePods
from kubette.server.outbound.webhooks import HttpWebhookCaller
from kubette.store import Cache
from tests.support.wire import always, backend, encoded, http_answer, never

CREDENTIALS = new_credentials()
TRUST = {"caBundle": encoded(CREDENTIALS.ca_certificate)}
SERVICE = {"service": {"namespace": "team", "name": "hook", "path": "/check", "port": 443}}


async def call(config, services=None, timeout=30):
    caller = HttpWebhookCaller(ServiceMap(services or {}), ServicePods(Cache(), None, Random(0)), bool)
    try:
        return await caller.call(config, {"kind": "AdmissionReview"}, timeout)
    finally:
        await caller.close()


async def test_a_service_is_dialled_locally_and_verified_by_its_own_name():
    answer = always(http_answer({"allowed": True}))
    async with backend(answer, credentials=CREDENTIALS, name="hook.team.svc") as (address, received):
        assert await call(SERVICE | TRUST, {"team/hook": address}) == {"allowed": True}
    assert received[0].line == "POST /check?timeout=30s HTTP/1.1"
    assert json.loads(received[0].body) == {"kind": "AdmissionReview"}


async def test_a_service_that_is_not_mapped_fails_at_once():
    with pytest.raises(WebhookFailure, match="no local address stands in for port 443 of team/hook"):
        await call(SERVICE | TRUST)


@pytest.mark.parametrize(
    ("answer", "config", "problem"),
    [
        (http_answer(b"broken", 500), TRUST, "status 500: broken"),
        (http_answer(b"", 307, "Location: /again"), TRUST, "stopped after 10 redirects"),
        (http_answer(b"", 307, "Location: https://127.0.0.1:1/"), TRUST, "another host is not followed"),
        (http_answer(b"busy", 503, "Retry-After: 0"), TRUST, "status 503: busy"),
        (http_answer(b"<html>"), TRUST, "not JSON"),
        (http_answer([]), TRUST, "not an object"),
        (b"", TRUST, "EOF"),
        (b"", {"caBundle": encoded(front_proxy_ca("other").certificate)}, "failed to verify certificate"),
        (b"", {"caBundle": encoded("no PEM")}, "unable to load root certificates"),
    ],
)
async def test_a_useless_answer_is_a_failure(answer, config, problem):
    async with backend(always(answer), credentials=CREDENTIALS) as (address, _):
        with pytest.raises(WebhookFailure, match=problem):
            await call({"url": f"https://{address}/check", **config})


async def test_silence_is_a_failure():
    async with backend(never, credentials=CREDENTIALS) as (address, _):
        with pytest.raises(WebhookFailure, match="context deadline exceeded"):
            await call({"url": f"https://{address}", **TRUST}, timeout=0.05)


async def test_a_retry_and_a_redirect_carry_the_review_again():
    answers = [
        http_answer(b"", 429, "Retry-After: 0"),
        http_answer(b"", 503, "Retry-After: 0"),
        http_answer(b"", 307, "Location: /check/"),
        http_answer({"allowed": True}),
    ]

    async def answer(*_):
        return answers.pop(0)

    async with backend(answer, credentials=CREDENTIALS) as (address, received):
        assert await call({"url": f"https://{address}/check", **TRUST}) == {"allowed": True}
    assert received[-1].line == "POST /check/ HTTP/1.1"
    assert [json.loads(each.body) for each in received] == [{"kind": "AdmissionReview"}] * 4


async def test_a_certificate_that_has_the_name_only_as_its_common_name_is_refused(monkeypatch):
    monkeypatch.setattr(ExtendedKeyUsageOID, "CLIENT_AUTH", ExtendedKeyUsageOID.SERVER_AUTH)
    pair, tls = issue(CREDENTIALS.ca, "hook.team.svc"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_identity(tls, pair.certificate + pair.key)
    async with backend(always(http_answer({})), tls=tls) as (address, _):
        with pytest.raises(WebhookFailure, match="failed to verify certificate"):
            await call(SERVICE | TRUST, {"team/hook": address})
