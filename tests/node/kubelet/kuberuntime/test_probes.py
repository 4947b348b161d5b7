"""What an HTTP probe or hook makes of a real server's answer."""

import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from kubette.node.kubelet.kuberuntime.probes import Prober
from kubette.node.runtimes.cri import StartError

REDIRECTS = {"/to-ok": "ok?x=1", "/to-broken": "/broken", "/away": "http://elsewhere.test/broken", "/loop": "/loop"}


@pytest.fixture
async def check():
    async def answer(request):
        if request.path in REDIRECTS:
            return web.Response(status=302, headers={"Location": REDIRECTS[request.path]})
        return web.Response(status=200 if request.path_qs == "/ok?x=1" else 500)

    async def dial(port, host):
        connection = socket.socket()
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", port))
        return connection

    async def check(path, **options):
        events, sandbox = [], SimpleNamespace(ip="127.0.0.1", dial=dial)
        prober = Prober(sandbox, None, {"name": "main"}, lambda _, reason, *rest: events.append(reason))
        return await prober.run_handler({"httpGet": {"port": server.port, "path": path}}, **options), events

    app = web.Application()
    app.router.add_get("/{path}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        yield check


async def test_a_redirect_on_the_same_host_is_followed(check):
    """A redirect to a broken page once passed."""
    assert await check("/to-ok") == ("", [])
    assert await check("/to-broken") == ("HTTP probe failed with statuscode: 500", [])
    assert "stopped after 10 redirects" in (await check("/loop"))[0]


async def test_a_redirect_to_another_host_passes_with_a_warning(check):
    assert await check("/away") == ("", ["ProbeWarning"])


async def test_a_hook_succeeds_with_any_status(check):
    assert await check("/broken", is_hook=True) == ("", [])


@pytest.mark.parametrize("handler", [{"exec": {"command": ["missing"]}}, {"tcpSocket": {"port": "missing"}}])
async def test_a_probe_that_cannot_be_tried_has_no_verdict_but_a_hook_fails(handler):
    """A liveness probe with no such command or port once restarted a container that a kubelet leaves running."""

    async def refuse(command, options):
        raise StartError("missing")

    events, verdicts = asyncio.Queue(), []
    prober = Prober(None, SimpleNamespace(exec=refuse), {"name": "main"}, lambda *event: events.put_nowait(event[2]))
    probing = asyncio.create_task(
        prober.run("liveness", {**handler, "periodSeconds": 0, "failureThreshold": 1}, verdicts.append)
    )
    for _ in range(2):
        assert (await events.get()).startswith("Liveness probe errored")
    probing.cancel()
    await asyncio.wait([probing])
    assert verdicts == []
    assert "missing" in await prober.run_handler(handler, is_hook=True)
