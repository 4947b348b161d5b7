"""Clients that append, read, watch and race to bind pods through any server, and record all that they are told."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from random import Random
from typing import Any

from tools.faults.history import History, Operation, Outcome, Placement, State, Watch, violations
from tools.faults.servers import UNREACHABLE, Answer, Server, require, until

NAMESPACE = "/api/v1/namespaces/faults"
REGISTERS, PODS = f"{NAMESPACE}/configmaps", f"{NAMESPACE}/pods"
WRITERS, READERS, WATCHERS = 8, 2, 2
LIVE_REGISTERS, APPENDS_PER_GENERATION = 4, 120  # few, so that writers collide; replaced, so that they stay short
LIVE_PODS = 30
PAUSE_SECONDS = 0.1


class Workload:
    def __init__(self, servers: Sequence[Server], random: Random) -> None:
        self.history, self.acknowledged = History(), 0
        self._servers, self._random, self._tokens = servers, random, itertools.count()
        self._stopping = False
        self._watches: dict[int, Watch] = {}  # each watcher's latest

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Every server must be up when the block ends. Raises `Failed` if the history then has a violation."""
        await self._servers[0].must("POST", "/api/v1/namespaces", {"metadata": {"name": "faults"}})
        await self._servers[0].ask("POST", f"{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
        steps = [*[self._append] * WRITERS, *[self._read] * READERS]
        clients = [*map(asyncio.create_task, (*map(self._repeat, steps), self._place_pods()))]
        watchers = [*map(asyncio.create_task, (*map(self._watch_registers, range(WATCHERS)), self._watch_pods()))]
        try:
            yield
            self._stopping = True
            await asyncio.gather(*clients)
            final = await self._final_states()
        finally:
            for task in clients + watchers:
                task.cancel()
            endings = await asyncio.gather(*clients, *watchers, return_exceptions=True)
        problems = [repr(ending) for ending in endings if isinstance(ending, Exception)]
        problems += violations(self.history, final)
        require(not problems, f"{len(problems)} violations: {'; '.join(problems[:10])}")

    async def progress(self, writes: int) -> None:
        target = self.acknowledged + writes
        await until(lambda: self.acknowledged >= target, f"{writes} more acknowledged writes")

    async def _final_states(self) -> dict[str, State]:
        first, *others = [_states((await server.must("GET", REGISTERS))["items"]) for server in self._servers]
        require(all(other == first for other in others), "the servers disagree on the final state")
        last = max(state.revision for state in first)
        for watcher in range(WATCHERS):
            await until(lambda watcher=watcher: _position(self._watches[watcher]) >= last, "a watch to catch up")
        for pod in (await self._servers[0].must("GET", PODS))["items"]:
            self._sight(pod)
        return {state.register: state for state in first}

    async def _repeat(self, step: Any) -> None:
        while not self._stopping:
            await step()

    def _server(self) -> Server:
        return self._random.choice(self._servers)

    def _register(self) -> str:
        return f"register-{self.acknowledged // APPENDS_PER_GENERATION}-{self._random.randrange(LIVE_REGISTERS)}"

    async def _append(self) -> None:
        """A ConfigMap's finalizers are a list that accepts any name, even twice."""
        register, token = self._register(), f"kubette.dev/{next(self._tokens)}"
        patch = [{"op": "add", "path": "/metadata/finalizers/-", "value": token}]
        if await self._record(register, token, "PATCH", f"{REGISTERS}/{register}", patch) == 404:
            token = f"kubette.dev/{next(self._tokens)}"
            await self._record(
                register, token, "POST", REGISTERS, {"metadata": {"name": register, "finalizers": [token]}}
            )

    async def _read(self) -> None:
        register = self._register()
        await self._record(register, None, "GET", f"{REGISTERS}/{register}")

    async def _record(self, register: str, token: str | None, *request: Any) -> int:
        began = time.monotonic()
        answer = await self._server().ask(*request)
        ended, outcome = time.monotonic(), _outcome(answer)
        state = _states([answer.body])[0] if outcome == "acknowledged" else State(register)
        self.history.operations.append(Operation(token, began, ended, outcome, state))
        if answer.code == 404:  # which tells that the register did not exist
            self.history.operations.append(Operation(None, began, ended, "acknowledged", state))
        self.acknowledged += bool(token) and outcome == "acknowledged"
        if not 200 <= answer.code < 500:
            await asyncio.sleep(PAUSE_SECONDS)
        return answer.code

    async def _watch_registers(self, watcher: int) -> None:
        while True:
            if (listing := await self._server().ask("GET", REGISTERS)).code == 200:
                watch = Watch(int(listing.body["metadata"]["resourceVersion"]), _states(listing.body["items"]))
                self.history.watches.append(watch)
                self._watches[watcher] = watch
                await self._follow(watch)
            await asyncio.sleep(PAUSE_SECONDS)

    async def _follow(self, watch: Watch) -> None:
        """Until a server no longer has the history. It moves to any server now and then, broken or not."""
        while True:
            async with contextlib.aclosing(self._server().watch(REGISTERS, _position(watch))) as events:
                async for event in events:
                    if event["type"] == "ERROR":
                        return
                    watch.events += _states([event["object"]])
                    if self._random.random() < 0.01:
                        break
            await asyncio.sleep(PAUSE_SECONDS)

    async def _place_pods(self) -> None:
        """Two clients race for each pod, and for every other one the scheduler does too."""
        for number in itertools.takewhile(lambda _: not self._stopping, itertools.count()):
            spec = {"containers": [{"name": "main", "image": "app:1"}], "schedulerName": "none" * (number % 2)}
            created = await self._server().ask("POST", PODS, {"metadata": {"name": f"pod-{number}"}, "spec": spec})
            if created.code == 201:
                await asyncio.gather(*(self._bind(f"pod-{number}", node) for node in ("node-1", "node-2")))
            await self._server().ask("DELETE", f"{PODS}/pod-{number - LIVE_PODS}?gracePeriodSeconds=0")
            await asyncio.sleep(PAUSE_SECONDS)

    async def _bind(self, pod: str, node: str) -> None:
        binding = {"metadata": {"name": pod}, "target": {"name": node}}
        if (await self._server().ask("POST", f"{PODS}/{pod}/binding", binding)).code == 201:
            self.history.placements.append(Placement(pod, node, by_binding=True))

    async def _watch_pods(self) -> None:
        while True:
            async for event in self._server().watch(PODS, ""):
                self._sight(event["object"])
            await asyncio.sleep(PAUSE_SECONDS)

    def _sight(self, pod: dict[str, Any]) -> None:
        if node := pod.get("spec", {}).get("nodeName"):
            self.history.placements.append(Placement(pod["metadata"]["name"], node, by_binding=False))


def _outcome(answer: Answer) -> Outcome:
    """A 503 promises that nothing was written, and is held to that."""
    if 200 <= answer.code < 300:
        return "acknowledged"
    return "refused" if 400 <= answer.code < 500 or answer.code in (503, UNREACHABLE) else "unknown"


def _states(config_maps: list[dict[str, Any]]) -> list[State]:
    metadata = (each["metadata"] for each in config_maps)
    return [State(each["name"], tuple(each.get("finalizers", ())), int(each["resourceVersion"])) for each in metadata]


def _position(watch: Watch) -> int:
    return watch.events[-1].revision if watch.events else watch.revision
