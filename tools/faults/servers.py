"""`kubette up` as a process to kill and start again, with a plain HTTP client that never retries a write."""

import asyncio
import base64
import contextlib
import json
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import yaml

from tools.upstream import free_port

PATIENCE_SECONDS = 120
UNREACHABLE, NO_ANSWER = -1, 0  # in place of a status code
_BROKEN = (aiohttp.ClientError, OSError, TimeoutError)


class Failed(Exception):
    """The cluster did not survive as it should."""


class Answer(NamedTuple):
    code: int
    body: Any = None


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


async def until(condition: Callable[[], Awaitable[object] | object], what: str) -> Any:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (found := await result if asyncio.iscoroutine(result := condition()) else result):
                await asyncio.sleep(0.02)
            return found
    except TimeoutError:
        raise Failed(f"gave up waiting for {what}") from None


class Server:
    def __init__(self, folder: Path, *flags: object, address: str = "127.0.0.1") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.kubeconfig, self.log, self.port = folder / "kubeconfig", folder / "kubette.log", free_port()
        self._flags = [*map(str, flags), f"--bind={address}", f"--port={self.port}", f"--kubeconfig={self.kubeconfig}"]
        self._session = aiohttp.ClientSession(f"https://{address}:{self.port}")
        self.process: asyncio.subprocess.Process | None = None

    async def __aenter__(self) -> "Server":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop(signal.SIGKILL)
        await self._session.close()

    async def start(self) -> None:
        if not await self.try_to_start():
            raise Failed(f"the server did not start: {self.log.read_text()[-2000:]}")

    async def try_to_start(self) -> bool:
        command = sys.executable, "-m", "kubette", "up", *self._flags
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, stderr=log)
        if not await asyncio.wait_for(self.process.stdout.readline(), PATIENCE_SECONDS):
            await self.process.wait()
            return False
        config = yaml.safe_load(self.kubeconfig.read_text())
        self.token = config["users"][0]["user"]["token"]
        self.ca = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]).decode()
        self.tls = ssl.create_default_context(cadata=self.ca)
        return True

    async def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process and self.process.returncode is None:
            self.process.send_signal(how)
            code = await asyncio.wait_for(self.process.wait(), PATIENCE_SECONDS)
            require(how == signal.SIGKILL or code == 0, f"the server stopped with code {code}")

    async def ask(self, method: str, path: str, body: Any = None, *, token: str | None = None) -> Answer:
        """As the administrator, unless another token is given, or "" for none."""
        try:
            async with self._request(method, path, body, token) as response:
                text = await response.text()
        except aiohttp.ClientConnectorError:
            return Answer(UNREACHABLE)
        except _BROKEN:
            return Answer(NO_ANSWER)
        return Answer(response.status, json.loads(text) if response.content_type == "application/json" else text)

    async def must(self, method: str, path: str, body: Any = None) -> Any:
        answer = await self.ask(method, path, body)
        require(200 <= answer.code < 300, f"{method} {path}: {answer}")
        return answer.body

    async def until(self, code: int, path: str) -> Any:
        """The body of the first GET that gets this code."""

        async def answered() -> Answer | None:
            return answer if (answer := await self.ask("GET", path)).code == code else None

        return (await until(answered, f"{path} to answer {code}")).body

    async def watch(self, path: str, revision: int | str) -> AsyncIterator[dict[str, Any]]:
        """Ends quietly when the connection does."""
        with contextlib.suppress(*_BROKEN):
            async with self._request("GET", f"{path}?watch=1&resourceVersion={revision}", None, None) as response:
                while response.ok and (line := await response.content.readline()).endswith(b"\n"):
                    yield json.loads(line)

    def _request(self, method: str, path: str, body: Any, token: str | None) -> Any:
        headers = {"Content-Type": "application/json-patch+json" if method == "PATCH" else "application/json"}
        if token != "":
            headers["Authorization"] = f"Bearer {token or self.token}"
        return self._session.request(method, path, json=body, headers=headers, ssl=self.tls)


@contextlib.asynccontextmanager
async def servers_on(folder: Path, urls: list[str], count: int) -> AsyncIterator[list[Server]]:
    """Not started yet. Each prefers another member of the etcd."""
    async with contextlib.AsyncExitStack() as stack:
        orders = (",".join(urls[number:] + urls[:number]) for number in range(count))
        yield [
            await stack.enter_async_context(Server(folder / f"server-{number}", f"--etcd={order}"))
            for number, order in enumerate(orders)
        ]
