"""A real TLS webhook server on loopback, for admission and conversion."""

import base64
import inspect
import json
import ssl
from contextlib import asynccontextmanager

from aiohttp import web

from kubette.server.auth.credentials import issue, new_credentials

SERVICE = {"namespace": "default", "name": "hooks"}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def patching(*operations):
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded(json.dumps(operations))}


class Webhooks:
    """`calls` lists each route's name with the request that it got. `headers` are the last call's."""

    def __init__(self, ca):
        self.calls, self.port, self._routes = [], 0, {}
        self.ca_bundle = encoded(ca.certificate)

    def serve(self, name, respond):
        """`respond` is a review's response, or makes one (or a whole HTTP response) from its request."""
        self._routes[name] = respond
        return {"url": f"https://127.0.0.1:{self.port}/{name}", "caBundle": self.ca_bundle}

    def hook(self, name, respond, resources=("configmaps",), **fields):
        rule = {"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": list(resources)}
        return {
            "name": f"{name}.example.com",
            "clientConfig": self.serve(name, respond),
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            **fields,
        }

    async def handle(self, http_request):
        name, review = http_request.match_info["name"], await http_request.json()
        request, response = review.pop("request"), self._routes[name]
        self.calls.append((name, request))
        self.headers = http_request.headers
        response = response(request) if callable(response) else response
        response = await response if inspect.isawaitable(response) else response
        if isinstance(response, web.Response):
            return response
        return web.json_response({**review, "response": {"uid": request["uid"], **response}})


@asynccontextmanager
async def webhook_server(folder):
    ca = new_credentials().ca
    pair = issue(ca, "hooks", hosts=["127.0.0.1", "hooks.default.svc"])
    (folder / "hooks.pem").write_text(pair.certificate + pair.key)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "hooks.pem")
    hooks, app = Webhooks(ca), web.Application()
    app.router.add_post("/{name}", hooks.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    hooks.port = runner.addresses[0][1]
    try:
        yield hooks
    finally:
        await runner.cleanup()


def registration(kind, name="test", **fields):
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}
