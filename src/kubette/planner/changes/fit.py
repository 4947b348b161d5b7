"""Counts the copies of some pods that fit without preempting, by placing them one after another."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Obj, dig, key_of, key_text, name_of, namespace_of, with_metadata, with_value
from kubette.api.pods import node_name_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from kubette.api.types import Pod
from kubette.controllers.workloads.daemon_plan import pinned
from kubette.planner.changes.edit import OPERATOR
from kubette.planner.changes.manifests import Manifest
from kubette.planner.dumps.dump import template_of
from kubette.planner.dumps.notes import Gap
from kubette.planner.report import brief
from kubette.planner.simulation.cluster import Simulation
from kubette.scheduler.config.profile import Profile
from kubette.scheduler.cycle.decision import Refusal, decide
from kubette.scheduler.framework import CycleState
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.state.pod_info import PodInfo

MAX_COPIES = 1_000_000
_REASON = re.compile(r"(?:available:|,) (\d+) (.+?)(?=, \d+ |\.$)")
_BARRED = ("untolerated taint", "were unschedulable", "node affinity/selector", "didn't satisfy plugin")
_CRON_JOB = Gap(
    "The pods of these CronJobs would stay pending, unless the cluster has changed by the time that they run",
    "Pass --apply one of their Jobs, from `kubectl create job --from`, to see what it would preempt.",
    is_in_dump=False,
)


class Fit(NamedTuple):
    copies: int
    limit: str


class _NoRoom(Exception):
    """Says what ran out."""


async def fit(simulation: Simulation, manifests: Sequence[Manifest]) -> Fit:
    """A copy is one pod of each manifest. The simulation is of no use afterwards."""
    copies = 0
    with simulation.without_preemption():
        try:
            copiers = [await _Copier(simulation, each, index).admitted() for index, each in enumerate(manifests)]
            for copies in range(MAX_COPIES):
                if copies % 256 == 0:
                    simulation.progress("Fitting copies", copies, 0)
                for copier in copiers:
                    await copier.place(copies)
        except _NoRoom as limit:
            return Fit(copies, str(limit))
    return Fit(MAX_COPIES, f"the count stops at {MAX_COPIES:,}")


async def try_cron_jobs(simulation: Simulation, manifests: Sequence[Manifest]) -> None:
    """They start no Job in a plan, but one pod of each must have somewhere to go."""
    with simulation.without_preemption():
        for index, manifest in enumerate(manifests):
            try:
                (await _Copier(simulation, manifest, index).admitted()).find_node()
            except (_NoRoom, InputError) as error:
                simulation.notes.add_gap(_CRON_JOB, f"{key_text(manifest.target.key)} ({error})")


class _Copier:
    def __init__(self, simulation: Simulation, manifest: Manifest, index: int) -> None:
        self._simulation, self._manifest, obj = simulation, manifest, manifest.obj
        if (dig(obj, "spec", "replicas") or 1) > 1:
            simulation.notes.add("A copy has one pod of each workload, whatever its replicas", str(manifest.target))
        template = template_of(obj)
        metadata = {key: dig(template, "metadata", key) for key in ("labels", "annotations")}
        spec = template["spec"]
        if node_name := spec.get("nodeName"):
            # A pod that was saved from a cluster has a node that its copies need not take.
            spec = with_value(spec if "uid" in obj["metadata"] else pinned(spec, node_name), ("nodeName",), None)
        self._stem = f"{(name_of(obj) or 'pod')[:40].rstrip('-.')}-copy-{index}"
        metadata["namespace"] = namespace_of(obj)
        self._pod: Obj = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self._claims: Sequence[Obj] = obj["spec"].get("volumeClaimTemplates", ())
        self._random = simulation.parts.scope.random("ties of copies")

    async def admitted(self) -> _Copier:
        """Learn what admission makes of the pod."""
        simulation, client = self._simulation, self._simulation.parts.registry.client(OPERATOR)
        try:
            self._model = await client.create(PODS, self._draft(0), options={"dryRun": "All"})
        except ApiError as error:
            if error.code == 403 or "ValidatingAdmissionPolicy" in error.message:
                raise _NoRoom(error.message) from None
            raise self._manifest.document.error(error.message) from None
        spec = self._model["spec"]
        if "schedulingGates" in spec or spec["schedulerName"] not in simulation.engine.profiles:
            why = (
                "has scheduling gates"
                if "schedulingGates" in spec
                else f"is for the scheduler {spec['schedulerName']!r}"
            )
            raise self._manifest.document.error(f"cannot fit {self._manifest.target}: it {why}")
        self._profile: Profile = simulation.engine.profiles[spec["schedulerName"]]
        # Quotas, claims and plugins keep accounts of their own, which only a real pod enters.
        self._needs_real_pods = bool(
            simulation.cache.in_namespace("resourcequotas", namespace_of(self._pod))
            or "resourceClaims" in spec
            or any("ephemeral" in each or "persistentVolumeClaim" in each for each in spec.get("volumes", ()))
            or (simulation.parts.scheduler and simulation.parts.scheduler.config.has_python_plugins)
        )
        return self

    def _draft(self, number: int) -> Obj:
        name = f"{self._stem}-{number}"
        claims = [
            {"name": name_of(each), "persistentVolumeClaim": {"claimName": f"{name_of(each)}-{name}"}}
            for each in self._claims
        ]
        volumes = [*self._pod["spec"].get("volumes", ()), *claims]
        return with_value(with_metadata(self._pod, name=name), ("spec", "volumes"), volumes or None)

    async def place(self, number: int) -> None:
        if self._needs_real_pods:
            await self._create(self._draft(number))
        else:
            name = f"{self._stem}-{number}"
            pod = PodInfo(with_metadata(self._model, name=name, uid=name))
            self._profile.parts.cache.place(pod, self._node_for(pod))

    def find_node(self) -> None:
        """Takes no room. Only a real pod gets claims of its own, so those are left out."""
        spec = with_value(self._model["spec"], ("resourceClaims",), None)
        volumes = [each for each in spec.get("volumes", ()) if "ephemeral" not in each]
        self._node_for(PodInfo(with_value(self._model, ("spec",), {**spec, "volumes": volumes})))

    def _node_for(self, pod: PodInfo) -> str:
        try:
            decision = decide(self._profile, CycleState(), pod, self._random)
        except PluginError as error:
            raise _NoRoom(str(error)) from None
        if isinstance(decision, Refusal):
            raise _NoRoom(scarcest(brief(decision.message)))
        return decision.name

    async def _create(self, draft: Obj) -> None:
        simulation, (namespace, name) = self._simulation, key_of(draft)
        try:
            for template in self._claims:
                metadata = {"namespace": namespace, "name": f"{name_of(template)}-{name}"}
                await simulation.client.create(
                    PERSISTENT_VOLUME_CLAIMS, {"metadata": metadata, "spec": template["spec"]}
                )
            await simulation.client.create(PODS, draft)
        except ApiError as error:
            raise _NoRoom(error.message.partition("is forbidden: ")[2] or error.message) from None
        await simulation.rest()
        if not node_name_of(pod := simulation.cache.get("pods", namespace, name) or draft):
            self._node_for(PodInfo(cast(Pod, pod)))
            raise _NoRoom("its volumes, or a plugin, hold it back")


def scarcest(message: str) -> str:
    """Leads a refusal with the reason that most of the nodes have that would take the pod at all."""
    reasons = [(int(count), text) for count, text in _REASON.findall(message)]
    usable = [each for each in reasons if not any(words in each[1] for words in _BARRED)]
    if not usable:
        return message
    reason = max(usable, key=lambda each: each[0])[1]
    plain = {"Too many pods": "the nodes' limit on pods", "cannot allocate all claims": "devices"}
    name = plain.get(reason, reason.removeprefix("Insufficient "))
    return f"{name} ({message.rstrip('.')})"
