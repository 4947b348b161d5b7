"""Starts and stops the parts of one cluster, on the running loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kubette.api import memo
from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.api.requests import AUTHENTICATED, MASTERS, User
from kubette.cluster.api.manifests import apply_documents
from kubette.cluster.options import COMPONENTS, Options
from kubette.cluster.wiring import first_objects, storage
from kubette.cluster.wiring.identity import OWN_USERS, Identity
from kubette.cluster.wiring.observing import observing
from kubette.cluster.wiring.registry import start_registry
from kubette.cluster.wiring.services import ServiceMap, advertised_address
from kubette.kinds.bootstrap import KUBERNETES_IP
from kubette.server.kubelets.routing import RoutedStreams
from kubette.tasks import Clock, Scope
from kubette.telemetry.logs import Logger

if TYPE_CHECKING:
    from kubette.api.client import Client
    from kubette.api.interfaces import WebhookCaller
    from kubette.api.streams import NodeStreams
    from kubette.api.types import Pod
    from kubette.cluster.faults.injector import Injector
    from kubette.cluster.wiring.shared_agent import SharedAgent
    from kubette.node.agent import Agent
    from kubette.node.runtimes.simulated.script import Rule
    from kubette.scheduler.service import Scheduler
    from kubette.server.outbound.webhooks import HttpWebhookCaller
    from kubette.server.server import Server

START_UP_REST_SECONDS = 5.0  # a cluster that is busy for longer is ready all the same

log = Logger("cluster")


class Parts:
    def __init__(self, options: Options, scope: Scope | None = None) -> None:
        self.options = options
        self.crashes: deque[BaseException] = deque(maxlen=10)
        self.scope = scope or Scope(Clock(options.frozen_at), options.seed)
        self.scope.on_crash = self._crashed
        self.services = ServiceMap(options.services)
        self.scripts: list[Obj] = list(options.snapshot.scripts if options.snapshot else ())
        self.advertised_address = advertised_address(options)
        self.server: Server | None = None
        self.scheduler: Scheduler | None = None
        self.agent: Agent | None = None
        self.streams = RoutedStreams(
            self.scope,
            lambda: self.store.cache,
            self._agent_streams,
            lambda: self.identity.for_dialling_nodes,
        )
        self._scheduler_config = None
        if options.scheduler_config is not None:
            from kubette.scheduler.config.loading import SchedulerConfig, load_config

            given = options.scheduler_config
            self._scheduler_config = given if isinstance(given, SchedulerConfig) else load_config(given)
        self._scopes: dict[str, Scope] = {}
        self._injector: Injector | None = None
        self._caller: HttpWebhookCaller | None = None

    @contextlib.asynccontextmanager
    async def running(self, prepare: Callable[[Parts], object] | None = None) -> AsyncIterator[Parts]:
        """Enters once the cluster is ready. `prepare` runs before any component, to add interceptors."""
        async with contextlib.AsyncExitStack() as self._stack:
            self._stack.callback(memo.forget_all)
            await self._open_registry()
            await self._stack.enter_async_context(observing(self.registry, self.options.observing))
            self._stack.push_async_callback(self.scope.stop)
            if prepare:
                prepare(self)
            if self.options.intercept:
                self.options.intercept(self.registry)
            for spec in self.options.faults:
                self.allow_faults().add(spec)
            for name in COMPONENTS:
                if name not in self.options.disable:
                    self.start(name)
            self._serve_usage()
            if self.options.serve:
                await self._serve()
            await self.rest()
            if self.options.like == "kind":
                await self._add_kinds_objects()
            if self.options.manifests:
                await apply_documents(self.client, self.options.manifests, rest=self.rest, locate=True)
            yield self

    async def _add_kinds_objects(self) -> None:
        from kubette.cluster.wiring import like_kind

        first_node = self.store.cache.get("nodes", "", first_objects.node_name(1))
        await apply_documents(self.client, like_kind.documents(first_node), manager="kubeadm", locate=True)
        await self.rest()

    @functools.cached_property
    def temporary_folder(self) -> Path:
        """It is removed when the cluster stops."""
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="kubette-")))

    async def rest(self) -> None:
        """Let the components catch up, as after a new namespace, unless they stay busy."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if self.scope.clock.frozen else START_UP_REST_SECONDS):
                await self.scope.activity.idle()

    def before_stop(self, callback: Callable[[], object]) -> None:
        """Calls it when the cluster stops, while the server still answers."""
        self._stack.callback(callback)

    def allow_faults(self) -> Injector:
        """Faults reach only the watches that are opened after the first call."""
        if self._injector is None:
            from kubette.cluster.faults.injector import Injector

            self._injector = Injector(self.registry)
            self.registry.interceptors.append(self._injector)
        return self._injector

    def start(self, component: str) -> None:
        scope = self._scopes[component] = self.scope.child(component)
        starters = {
            "scheduler": self._start_scheduler,
            "controllers": self._start_controllers,
            "node": self._start_node,
        }
        start = functools.partial(starters[component], client := self._client_of(component))
        if self.options.etcd is None:
            return start(scope)
        from kubette.cluster.wiring.leading import campaign

        scope.spawn(campaign(component, client, scope, start, lambda: self._forget(component)), f"electing {component}")
        return None

    async def stop(self, component: str) -> None:
        await self._scopes.pop(component).stop()

    def _forget(self, component: str) -> None:
        if component == "node":
            self.agent = self.services.fallback = None

    def _client_of(self, component: str) -> Client:
        name, user_agent = OWN_USERS[component]
        return self.registry.client(User(name, (MASTERS, AUTHENTICATED)), user_agent)

    async def _open_registry(self) -> None:
        options = self.options
        place = options.etcd or options.data_dir
        self.store = await self._stack.enter_async_context(storage.opened(place, self.scope))
        self._stack.push_async_callback(self._close_webhooks)
        self.identity = await Identity.kept(self.store) if place else Identity()
        await first_objects.load(self.store, self.scope, options)
        self.registry = await start_registry(
            self.store,
            self.scope,
            lambda: self.identity.tokens,
            self._webhook_caller,
            disabled_plugins=options.disable_admission,
            unvalidated_users=options.unvalidated_users,
        )
        self.client = self._client_of("cluster")

    def _webhook_caller(self) -> WebhookCaller:
        if self._caller is None:
            from kubette.server.outbound.service_pods import ServicePods
            from kubette.server.outbound.webhooks import HttpWebhookCaller

            pods = ServicePods(self.store.cache, self.streams, self.scope.random("webhooks"))
            self._caller = HttpWebhookCaller(self.services, pods, self._is_scripted_to_admit)
        return self._caller

    def _is_scripted_to_admit(self, pod: Pod) -> bool:
        from kubette.node.runtimes.simulated.script import admits_requests

        return admits_requests(self.agent.rules if self.agent else self._rules_of_file, pod)

    @functools.cached_property
    def _rules_of_file(self) -> Sequence[Rule]:
        """For when another server on the same etcd runs the agent."""
        from kubette.node.runtimes.simulated.script import read_rules

        return read_rules(self.options.node.rules_file) if self.options.node.rules_file else ()

    async def _close_webhooks(self) -> None:
        if self._caller:
            await self._caller.close()

    def _start_scheduler(self, client: Client, scope: Scope) -> None:
        from kubette.scheduler.config.loading import default_config
        from kubette.scheduler.service import start_scheduler

        config = replace(self._scheduler_config or default_config(), events=self.options.events)
        self.scheduler = start_scheduler(client, scope, config)

    def _start_controllers(self, client: Client, scope: Scope) -> None:
        from kubette.controllers.manager import start_controllers
        from kubette.controllers.names import CONTROLLERS

        settings = replace(
            self.options.controllers,
            root_ca=lambda: self.identity.credentials.ca_certificate,
            ca_key=lambda: self.identity.credentials.ca_key,
            tokens=lambda: self.identity.tokens,
            api_endpoint=self._api_endpoint,
            events=self.options.events,
        )
        disabled = set(self.options.disable)
        if not self.options.serve:  # keys are never seeded, so a certificate would make each process's history differ
            settings = replace(settings, root_ca=lambda: "This cluster has no sockets, and so no certificate.\n")
            disabled.add("csrsigning")
        start_controllers(client, scope, [name for name in CONTROLLERS if name not in disabled], settings)

    def _api_endpoint(self) -> tuple[str, int] | None:
        """What stands behind the `kubernetes` Service. Only its own pod network reaches a loopback server."""
        if self.advertised_address is None:
            return KUBERNETES_IP, 6443
        return (self.advertised_address, self.server.port) if self.server else None

    def _start_node(self, client: Client, scope: Scope) -> None:
        from kubette.node.agent import start_agent

        data_dir = self.options.data_dir
        settings = replace(self.options.node, state_dir=data_dir and data_dir / "node", api_url=self.url)
        self.agent = start_agent(client, scope, settings)
        self.services.fallback = self.agent.resolver
        for script in self.scripts:
            self.agent.script(**script)
        if self.options.etcd:
            scope.spawn(self._shared_agent.offer(self.agent.api, scope, self.options), "sharing the node agent")

    def _agent_streams(self) -> NodeStreams | None:
        if self.agent:
            return self.agent.streams
        return self._shared_agent.streams() if self.options.etcd else None

    @functools.cached_property
    def _shared_agent(self) -> SharedAgent:
        from kubette.cluster.wiring.shared_agent import SharedAgent

        return SharedAgent(self.store, self.identity, self.scope)

    def url(self) -> str:
        return self.server.url if self.server else ""

    def _serve_usage(self) -> None:
        if self.options.serves_metrics_api:
            from kubette.kinds.resource_metrics import serve_usage

            serve_usage(self.registry.catalog, self.registry.reader, self.streams)

    async def _serve(self) -> None:
        """A restart takes its last port again if that is free, so that running clients can go on."""
        last_port = self.identity.last_port if self.options.data_dir and not self.options.port else 0
        self.server = await self._listen([last_port, 0] if last_port else [self.options.port])
        self._stack.push_async_callback(self.server.stop)
        if self.options.data_dir:
            await self.identity.keep_port(self.store, self.server.port)
        if self.agent:
            await self.agent.open_network(self.identity.credentials.ca_certificate)

    async def _listen(self, ports: Sequence[int]) -> Server:
        from kubette.server.server import Server

        options = self.options
        server = Server(
            self.registry,
            self.scope,
            self.identity.credentials,
            host=options.host,
            port=ports[0],
            names=[*options.names, KUBERNETES_IP, *filter(None, [self.advertised_address])],
            resolver=self.services,
            streams=self.streams,
        )
        try:
            await server.start()
        except InputError:
            if len(ports) == 1:
                raise
            return await self._listen(ports[1:])
        return server

    def _crashed(self, where: str, error: BaseException) -> None:
        self.crashes.append(error)
        log.crash(where, error)
