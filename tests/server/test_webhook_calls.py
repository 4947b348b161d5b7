import json

import pytest

from kubette.api.interfaces import WebhookFailure
from kubette.cluster.wiring.services import ServiceMap
from kubette.server.auth.credentials import front_proxy_authority, new_credentials
from kubette.server.outbound.webhooks import HttpWebhookCaller
from tests.server.wire import always, backend, encoded, http_answer, never

CREDENTIALS = new_credentials()
TRUST = {"caBundle": encoded(CREDENTIALS.ca_certificate)}
SERVICE = {"service": {"namespace": "team", "name": "hook", "path": "/check", "port": 443}}


async def call(config, services=None, timeout=30):
    caller = HttpWebhookCaller(ServiceMap(services or {}))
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
        (http_answer(b"", 302, "Location: /elsewhere"), TRUST, "status 302"),
        (http_answer(b"<html>"), TRUST, "not JSON"),
        (http_answer([]), TRUST, "not an object"),
        (b"", TRUST, "EOF"),
        (b"", {"caBundle": encoded(front_proxy_authority("other").certificate)}, "failed to verify certificate"),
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
