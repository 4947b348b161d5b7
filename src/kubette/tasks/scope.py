"""`Scope`: a component's clock, random streams, tasks and telemetry. Stopping one ends all that it started.

Scopes form a tree. All of a cluster's scopes share one clock and one count of outstanding work, which is how `settle`
knows that nothing is left to do and how `advance` fires every component's timers in order.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from kubette.tasks.activity import Activity, Signal, Task
from kubette.tasks.clock import Clock, Timer, TimerKind
from kubette.tasks.threads import NeedsThread, WorkLimit, work_limit
from kubette.telemetry.logs import Logger
from kubette.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from kubette.telemetry.traces import Tracer

T = TypeVar("T")
CrashHandler = Callable[[str, BaseException], None]
RETRY_HORIZON = 10.0  # seconds; a longer backoff is left to the clock, so a lasting failure still settles
MAX_RETRY_ROUNDS = 200
SETTLE_TIMEOUT = 60.0
MAX_COMPUTING = 2  # threads; each one more lengthens the loop's wait for the interpreter lock

log = Logger("tasks")


class NotSettled(Exception):
    """The cluster did not come to rest. The message names what was still busy."""


class Scope:
    def __init__(
        self,
        clock: Clock | None = None,
        seed: int | None = None,
        on_crash: CrashHandler = log.crash,
        *,
        name: str = "",
        activity: Activity | None = None,
    ) -> None:
        self.clock = clock or Clock()
        self.now = self.clock.now
        self.seed = secrets.randbits(63) if seed is None else seed
        self.name = name
        self.activity = activity or Activity()
        self.on_crash = on_crash  # for bugs, as opposed to refused requests
        self.stopped = False
        self.metrics = Metrics()
        self.tracer: Tracer | None = None  # only if a trace could be logged or exported
        self._computing = asyncio.Semaphore(MAX_COMPUTING)
        self._tasks: dict[Task, None] = {}  # ordered, unlike a set
        self._children: list[Scope] = []

    def child(self, name: str) -> Scope:
        """A scope with the same clock and count, which can be stopped on its own."""
        child = Scope(self.clock, self.seed, self.on_crash, name=f"{self.name}/{name}", activity=self.activity)
        child.metrics, child.tracer, child._computing = self.metrics, self.tracer, self._computing
        self._children = [*(other for other in self._children if not other.stopped or other._tasks), child]
        return child

    def random(self, purpose: str = "") -> Random:
        """A new stream, fixed by the seed, this scope's name and the purpose. Keep it."""
        return Random(f"{self.seed}{self.name}/{purpose}")

    def signal(self) -> Signal:
        return Signal(self.activity)

    def spawn(self, work: Coroutine[Any, Any, object], label: object) -> Task:
        """Start a task that counts as outstanding work whenever it is not parked."""
        task = asyncio.get_running_loop().create_task(work)
        self._tasks[task] = None
        self.activity.begin(task, label)
        task.add_done_callback(self._finished)
        if self.stopped:
            task.cancel()
        return task

    def _finished(self, task: Task) -> None:
        del self._tasks[task]
        label = self.activity.end(task)
        if not task.cancelled() and (error := task.exception()):
            self.on_crash(str(label), error)

    def describe(self, label: object) -> None:
        """Say what the current task, which was spawned, is now busy with."""
        self.activity.begin(asyncio.current_task(), label)

    async def gather(self, calls: Iterable[Awaitable[T]], label: object) -> list[T | Exception]:
        """Run the calls at once and wait for all. A failure takes the place of its result."""
        pending = list(calls)
        results: list[Any] = [None] * len(pending)
        remaining, done = len(pending), self.signal()

        async def run(index: int) -> None:
            nonlocal remaining
            try:
                results[index] = await pending[index]
            except Exception as error:
                results[index] = error
            finally:
                remaining -= 1
                if not remaining:
                    done.set()

        if len(pending) == 1:
            await run(0)
        elif pending:
            tasks = [self.spawn(run(index), label) for index in range(len(pending))]
            try:
                await done.wait()
            except asyncio.CancelledError:
                for task, call in zip(tasks, pending, strict=True):
                    task.cancel()
                    if isinstance(call, Coroutine):
                        task.add_done_callback(lambda _, call=call: call.close())  # type: ignore[misc]
                raise
        return results

    async def outside(self, event: Awaitable[T]) -> T:
        """Wait for the real world (a socket, a process) without counting as busy."""
        task = asyncio.current_task()
        label = self.activity.end(task)
        try:
            return await event
        finally:
            if label is not None:
                self.activity.begin(task, label)

    async def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a costly, pure function on another thread, so that the loop keeps its turns.

        Under a frozen clock it is called in place, since the moment at which a thread ends cannot be replayed.
        """
        if self.clock.frozen:
            return function(*arguments)
        async with self._computing:
            return await asyncio.to_thread(function, *arguments)

    async def compute_if_costly(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a pure function in place, and again through `compute` if it runs into its `WorkLimit`."""
        outer = work_limit.set(WorkLimit())
        try:
            return function(*arguments)
        except NeedsThread:
            pass
        finally:
            work_limit.reset(outer)
        return await self.compute(function, *arguments)

    def spawn_outside(self, work: Coroutine[Any, Any, object], label: object) -> Task:
        """Start a task that waits for the real world, and so never keeps the cluster from being quiet."""
        task = self.spawn(self.outside(work), label)
        task.add_done_callback(lambda _: work.close())  # it may have been cancelled before it began
        return task

    def call_later(
        self, seconds: float, callback: Callable[[], object], kind: TimerKind = "deadline", label: object = ""
    ) -> Timer:
        return self.call_at(self.now() + seconds, callback, kind, label)

    def call_at(
        self, when: float, callback: Callable[[], object], kind: TimerKind = "deadline", label: object = ""
    ) -> Timer:
        def guarded() -> None:
            try:
                if not self.stopped:
                    callback()
            except Exception as error:
                self.on_crash(f"{self.name} timer {label}", error)

        return self.clock.call_at(when, guarded, kind, label or self.name)

    async def sleep(self, seconds: float, kind: TimerKind = "deadline") -> None:
        await self.wait(self.signal(), seconds, kind)

    async def wait(self, signal: Signal, seconds: float, kind: TimerKind = "deadline") -> bool:
        """Wait for a signal that is the caller's own, for at most this long. False if the time ran out."""
        timer = self.clock.call_at(self.now() + seconds, signal.set, kind, self.name)
        try:
            await signal.wait()
            return timer.pending
        finally:
            timer.cancel()

    async def settle(self, timeout: float | None = SETTLE_TIMEOUT) -> None:
        """Wait until no work is outstanding, firing retries early. `timeout` is in real seconds."""
        try:
            async with asyncio.timeout(timeout):
                for _ in range(MAX_RETRY_ROUNDS):
                    await self._idle()
                    if not (retries := self.clock.retries_within(RETRY_HORIZON)):
                        return
                    for timer in retries:
                        timer.fire()
        except TimeoutError:
            raise NotSettled(f"still busy after {timeout:g} s: {_some(self.activity.describe())}") from None
        labels = [str(timer.label) for timer in retries]
        raise NotSettled(f"still retrying after {MAX_RETRY_ROUNDS} rounds: {_some(labels)}")

    async def _idle(self) -> None:
        await self.activity.idle()
        while (due := self.clock.next_due()) is not None and due <= self.now():
            self.clock.jump_to(due)
            await self.activity.idle()

    async def advance(self, seconds: float, timeout: float | None = SETTLE_TIMEOUT) -> None:
        """Move the clock on, firing timers in order and settling before, between and after them."""
        began = self.now()
        await self.settle(timeout)
        target = (began if self.clock.frozen else self.now()) + seconds
        while (due := self.clock.next_due()) is not None and due <= target:
            self.clock.jump_to(due)
            await self.settle(timeout)
        self.clock.jump_to(target)
        await self.settle(timeout)

    async def stop(self) -> None:
        """Cancel every task of this scope and its children, and wait until they have ended."""
        self.cancel()
        while tasks := [task for task in self._all_tasks() if task is not asyncio.current_task()]:
            await asyncio.wait(tasks)
        if not self.name:
            self.clock.stop()

    def cancel(self) -> None:
        """`stop` without the wait. The current task is left to end itself."""
        self.stopped = True
        for child in self._children:
            child.cancel()
        for task in self._tasks:
            if task is not asyncio.current_task():
                task.cancel()

    def _all_tasks(self) -> list[Task]:
        return [*self._tasks, *(task for child in self._children for task in child._all_tasks())]


def _some(labels: list[str], limit: int = 10) -> str:
    distinct = list(dict.fromkeys(labels))
    return "; ".join(distinct[:limit]) + (f"; and {len(distinct) - limit} more" if len(distinct) > limit else "")


def new_loop() -> asyncio.AbstractEventLoop:
    """The event loop that a cluster runs on."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
