"""`Cluster`: a whole cluster on a thread of its own, so that blocking clients in the same process can use it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from kubette.cluster.api.aio import AsyncCluster
from kubette.cluster.api.bridge import BlockingBridge, LoopBridge
from kubette.cluster.api.manifests import Source, documents_of
from kubette.cluster.api.request_log import RequestLog
from kubette.cluster.api.spawning import Spawner
from kubette.cluster.options import Options, split_names
from kubette.cluster.snapshot import Snapshot
from kubette.cluster.wiring.parts import Parts
from kubette.cluster.wiring.serving import serving
from kubette.formats.files import FilePath
from kubette.node.runtimes import runtime_settings
from kubette.node.settings import NodeSettings
from kubette.tasks import new_loop

P = ParamSpec("P")
T = TypeVar("T")
THREAD_NAME = "kubette"
RUNNING_URLS: set[str] = set()  # of every Cluster in this process


def _direct(method: Callable[Concatenate[AsyncCluster, P], T]) -> Callable[Concatenate[BlockingMethods, P], T]:
    @functools.wraps(method)
    def call(self: BlockingMethods, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        __tracebackhide__ = True
        result: T = getattr(self._methods(), method.__name__)(*arguments, **keywords)
        return result

    return call


def _blocking(
    method: Callable[Concatenate[AsyncCluster, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[BlockingMethods, P], T]:
    @functools.wraps(method)
    def call(self: BlockingMethods, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        __tracebackhide__ = True
        try:
            getattr(self._methods(), method.__name__)(*arguments, **keywords).send(None)
        except StopIteration as finished:
            result: T = finished.value
            return result
        raise AssertionError("a call through BlockingBridge never suspends")

    return call


class BlockingMethods(ABC):
    """The methods of `AsyncCluster`, for code that does not await."""

    @property
    def now(self) -> float:
        """The cluster's time, in seconds since the epoch."""
        return self._methods().now

    apply: Callable[..., Any] = _blocking(AsyncCluster.apply)
    create = _blocking(AsyncCluster.create)
    update = _blocking(AsyncCluster.update)
    get = _blocking(AsyncCluster.get)
    list = _blocking(AsyncCluster.list)
    patch = _blocking(AsyncCluster.patch)
    delete = _blocking(AsyncCluster.delete)
    logs = _blocking(AsyncCluster.logs)
    wait = _blocking(AsyncCluster.wait)
    settle = _blocking(AsyncCluster.settle)
    advance = _blocking(AsyncCluster.advance)
    add_nodes = _blocking(AsyncCluster.add_nodes)
    fail_node = _blocking(AsyncCluster.fail_node)
    recover_node = _blocking(AsyncCluster.recover_node)
    snapshot = _blocking(AsyncCluster.snapshot)
    forward = _blocking(AsyncCluster.forward)
    load_image = _blocking(AsyncCluster.load_image)
    kubeconfig_for = _blocking(AsyncCluster.kubeconfig_for)
    partition = _direct(AsyncCluster.partition)
    script = _direct(AsyncCluster.script)
    inject = _direct(AsyncCluster.inject)
    requests = _direct(AsyncCluster.requests)
    map_service = _direct(AsyncCluster.map_service)
    run_operator = _direct(AsyncCluster.run_operator)

    @abstractmethod
    def _methods(self) -> AsyncCluster:
        """One whose bridge blocks."""


class _Running:
    def __init__(self, parts: Parts, request_log: RequestLog, kubeconfig: Path) -> None:
        self.parts, self.kubeconfig, self.loop = parts, kubeconfig, asyncio.get_running_loop()
        self.stopping = asyncio.Event()
        spawner = Spawner(parts.scope)
        self.aio = AsyncCluster(LoopBridge(self.loop), parts, request_log, spawner)
        self.blocking = AsyncCluster(BlockingBridge(self.loop), parts, request_log, spawner)


class Cluster(BlockingMethods):
    """A whole cluster in this process.

    Use it in a `with` block, or call `start()` and `stop()`. Bad arguments raise `kubette.InputError`.
    """

    def __init__(
        self,
        *,
        nodes: int | None = None,
        manifests: Source | Iterable[Source] = (),
        disable: str | Sequence[str] = (),
        disable_admission: str | Sequence[str] = (),
        like: Literal["kind"] | None = None,
        seed: int | None = None,
        snapshot: Snapshot | None = None,
        data_dir: FilePath | None = None,
        kubeconfig: FilePath | None = None,
        port: int = 0,
        scheduler_config: FilePath | Mapping[str, Any] | None = None,
        runtime: Literal["simulated", "process", "container"] = "simulated",
        images: Mapping[str, Sequence[str]] | None = None,
        writable: Sequence[FilePath] = (),
        allow_host: Sequence[int] = (),
        no_egress: bool = False,
        registry_mirrors: Sequence[str] = (),
    ) -> None:
        self._options = Options(
            nodes=nodes,
            manifests=documents_of(manifests),
            disable=split_names(disable),
            disable_admission=split_names(disable_admission),
            like=like,
            seed=seed,
            snapshot=snapshot,
            data_dir=None if data_dir is None else Path(data_dir).absolute(),
            port=port,
            scheduler_config=scheduler_config,
            node=NodeSettings(
                runtime=runtime_settings(
                    runtime,
                    images=images or {},
                    writable=writable,
                    allow_host=allow_host,
                    no_egress=no_egress,
                    registry_mirrors=registry_mirrors,
                )
            ),
        )
        self._kubeconfig = None if kubeconfig is None else Path(kubeconfig)
        self._running: _Running | None = None

    def start(self) -> Self:
        """Start the cluster, and wait until it is ready."""
        if self._running:
            raise RuntimeError("the cluster is already running")
        ready: concurrent.futures.Future[_Running] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._main, args=(ready,), name=THREAD_NAME, daemon=True)
        self._thread.start()
        try:
            self._running = ready.result()
        except KeyboardInterrupt:
            ready.cancel()
            raise
        return self

    def stop(self) -> None:
        """Stop the cluster, and wait until its processes have ended and its port and data directory are free."""
        if running := self._running:
            self._running = None
            running.loop.call_soon_threadsafe(running.stopping.set)
            self._thread.join()

    def __enter__(self) -> Self:
        return self if self._running else self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def aio(self) -> AsyncCluster:
        """The same methods, to await."""
        return self._started().aio

    @property
    def kubeconfig(self) -> Path:
        """The path of a kubeconfig for the cluster's administrator."""
        return self._started().kubeconfig

    @property
    def url(self) -> str:
        """The address of the API server."""
        return self._started().parts.url()

    @property
    def env(self) -> dict[str, str]:
        """What a subprocess needs: `os.environ | cluster.env`."""
        return {"KUBECONFIG": str(self.kubeconfig)}

    def _methods(self) -> AsyncCluster:
        return self._started().blocking

    def _started(self) -> _Running:
        if self._running is None:
            raise RuntimeError("the cluster is not running: use it in a `with` block, or call start()")
        return self._running

    def _main(self, ready: concurrent.futures.Future[_Running]) -> None:
        try:
            with asyncio.Runner(loop_factory=new_loop) as runner:
                runner.run(self._serve(ready))
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error)

    async def _serve(self, ready: concurrent.futures.Future[_Running]) -> None:
        parts, request_log = Parts(self._options), RequestLog()
        async with serving(parts, self._kubeconfig, request_log.attach) as kubeconfig:
            if ready.set_running_or_notify_cancel():
                RUNNING_URLS.add(parts.url())
                ready.set_result(running := _Running(parts, request_log, kubeconfig))
                await running.stopping.wait()
                RUNNING_URLS.discard(parts.url())
