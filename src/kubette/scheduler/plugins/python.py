"""Runs a user's plugin, so that whatever it raises or returns can fail one pod's attempt and nothing else."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kubette.api.errors import InputError
from kubette.api.objects import Obj, deep_copy
from kubette.client.informer import Informer
from kubette.scheduler.config.catalog import plugin_class
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.parts import Parts
from kubette.scheduler.plugins.base import MAX_SCORE, SKIP, PluginError, VectorPlugin
from kubette.scheduler.plugins.basics import bind
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo
from kubette.telemetry.logs import Logger, Ref

log = Logger("scheduler")
_REFUSALS = ("Unschedulable", "UnschedulableAndUnresolvable", "Pending")


class PluginHandle:
    """The `Handle` of one plugin."""

    def __init__(self, parts: Parts, scheduler_name: str, plugin: str) -> None:
        self._parts, self._plugin, self._log = parts, plugin, Logger(plugin)
        self.scheduler_name = scheduler_name

    def now(self) -> float:
        return self._parts.scope.now()

    def nodes(self) -> builtins.list[NodeInfo]:
        return self._parts.cache.existing_nodes()

    def get(self, resource: str, namespace: str, name: str) -> Obj | None:
        return self._informer(resource).get(namespace, name)

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[Obj]:
        return self._informer(resource).list(namespace)

    def _informer(self, resource: str) -> Informer[Any]:
        if resource not in self._parts.watched:
            raise LookupError(f"{resource!r} is not cached: add it to the plugin's `reads`")
        return self._parts.watched[resource]

    def fits(self, state: CycleState, pod: PodInfo, node: NodeInfo, without: Iterable[PodInfo] = ()) -> bool:
        if (filters := Filters.of(state)).is_hopeless:
            return False
        trial = filters.trial(node)
        for other in without:
            trial.remove(other)
        return trial.rejection() is None

    def waiting_pods(self) -> builtins.list[PodInfo]:
        return [wait.pod for wait in self._parts.permits.waiting.values()]

    def allow(self, pod: PodInfo) -> None:
        self._parts.permits.allow(pod.uid, self._plugin)

    def reject(self, pod: PodInfo, message: str) -> None:
        self._parts.permits.reject(pod.uid, self._plugin, message)

    def activate(self, pod: PodInfo) -> None:
        self._parts.queue.activate(pod.uid)

    async def bind(self, pod: PodInfo, node_name: str) -> None:
        await bind(self._parts.client, pod, node_name)

    async def patch(self, resource: str, namespace: str, name: str, patch: Obj) -> Obj:
        patched: Obj = await self._parts.client.patch(
            self._informer(resource).resource, namespace, name, deep_copy(patch)
        )
        return patched

    def log(self, level: int, message: str, /, **values: object) -> None:
        if self._log.enabled(level):
            shown = {
                key: Ref(each.obj) if isinstance(each, PodInfo | NodeInfo) else each for key, each in values.items()
            }
            self._log.info(level, message, **shown)


class PythonPlugin(VectorPlugin):
    def __init__(self, name: str, args: Mapping[str, Any], parts: Parts, scheduler_name: str) -> None:
        super().__init__(args, parts, scheduler_name)
        self.name, self.kind = name, plugin_class(name)
        try:
            self._plugin = self.kind(deep_copy(args), PluginHandle(parts, scheduler_name, name))
            self._hints = [Hint(*hint) for hint in self._plugin.hints()]
            self.reads = tuple(self._plugin.reads)
        except Exception as error:
            raise InputError(f"cannot start plugin {name!r}: {type(error).__name__}: {error}") from error

    def hints(self) -> Iterable[Hint]:
        return [hint._replace(helps=hint.helps and self._guarded_hint(hint.helps)) for hint in self._hints]

    def _guarded_hint(self, helps: Callable[[PodInfo, Any, Any], bool]) -> Callable[[PodInfo, Any, Any], bool]:
        def guarded(pod: PodInfo, old: Any, new: Any) -> bool:
            try:
                return bool(self._call("QueueingHint", helps, pod, old, new))
            except PluginError:
                return True  # a needless retry is better than a stranded pod

        return guarded

    def pre_enqueue(self, pod: PodInfo) -> Status | None:
        try:
            return self._ask("PreEnqueue", self._plugin.pre_enqueue, pod)
        except PluginError as error:
            return Status.error(str(error))

    def queue_sort(self, pod: PodInfo) -> Any:
        try:
            return _SortKey(self._call("QueueSort", self._plugin.queue_sort, pod))
        except PluginError:
            return _SortKey(None)

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        return self._ask("PreFilter", self._plugin.pre_filter, state, pod, also=("Skip", "Success"))

    def add_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        self._call("AddPod", self._plugin.add_pod, state, pod, other, node)

    def remove_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        self._call("RemovePod", self._plugin.remove_pod, state, pod, other, node)

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return self._ask("Filter", self._plugin.filter, state, pod, node)

    def post_filter(self, state: CycleState, pod: PodInfo, rejections: Mapping[str, Status]) -> Status | None:
        return self._ask("PostFilter", self._plugin.post_filter, state, pod, rejections, also=("Success",))

    def pre_score(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> Status | None:
        status = self._ask("PreScore", self._plugin.pre_score, state, pod, nodes, also=("Skip",))
        if status and status != SKIP:
            raise self._failure("PreScore", status.message)
        return status

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        score: int = self._call("Score", self._plugin.score, state, pod, node)
        return score

    def normalize_score(self, state: CycleState, pod: PodInfo, scores: list[int]) -> list[int]:
        count = len(scores)
        normalized = self._call("NormalizeScore", self._plugin.normalize_score, state, pod, scores)
        if not isinstance(normalized, list) or len(normalized) != count:
            raise self._failure("NormalizeScore", "it must return a list with one score for each node")
        for score in normalized:
            if not (isinstance(score, numbers.Integral) and 0 <= int(score) <= MAX_SCORE):
                raise self._failure("Score", f"{score!r} is not a whole number from 0 to {MAX_SCORE}")
        return [int(score) for score in normalized]

    def reserve(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return self._ask("Reserve", self._plugin.reserve, state, pod, node_name)

    def unreserve(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        try:
            self._plugin.unreserve(state, pod, node_name)
        except Exception as error:
            self._raised("Unreserve", error)

    def permit(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return self._ask("Permit", self._plugin.permit, state, pod, node_name, also=("Wait",))

    async def pre_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return self._checked("PreBind", await self._await("PreBind", self._plugin.pre_bind, state, pod, node_name), ())

    async def bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        return self._checked("Bind", await self._await("Bind", self._plugin.bind, state, pod, node_name), ("Skip",))

    async def post_bind(self, state: CycleState, pod: PodInfo, node_name: str) -> None:
        try:
            await self._plugin.post_bind(state, pod, node_name)
        except Exception as error:
            self._raised("PostBind", error)

    def _call(self, point: str, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            raise self._raised(point, error) from error

    async def _await(self, point: str, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await method(*arguments)
        except Exception as error:
            raise self._raised(point, error) from error

    def _ask(self, point: str, method: Callable[..., Any], *arguments: Any, also: Sequence[str] = ()) -> Status | None:
        return self._checked(point, self._call(point, method, *arguments), also)

    def _checked(self, point: str, answer: object, also: Sequence[str]) -> Status | None:
        """A refusal, a status with one of the other codes that this point allows, or None for success."""
        if answer is None:
            return None
        if not isinstance(answer, Status) or not all(isinstance(reason, str) for reason in answer.reasons):
            raise self._failure(point, f"it returned {answer!r}, which is neither None nor a Status with text reasons")
        if answer.code in _REFUSALS or answer.code in also:
            return answer
        if answer.code == "Success":
            return None
        raise self._failure(point, answer.message if answer.code == "Error" else f"it cannot answer {answer.code} here")

    def _raised(self, point: str, error: Exception) -> PluginError:
        log.error("A plugin raised an exception", error, plugin=self.name, point=point, exc_info=error)
        return self._failure(point, f"{type(error).__name__}: {error}")

    def _failure(self, point: str, why: str) -> PluginError:
        return PluginError(f'running {point} plugin "{self.name}": {why}')


class _SortKey:
    """Keys that cannot be compared tie, where they would otherwise break the queue for every pod."""

    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __lt__(self, other: _SortKey) -> bool:
        try:
            return bool(self.key < other.key)
        except Exception:
            return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SortKey) and not (self < other or other < self)
