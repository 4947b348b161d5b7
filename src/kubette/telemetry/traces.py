"""Nested traces, logged as one block when they are slow, and mirrored to an exporter if there is one.

Code that may be traced calls `within` and `step`, which do nothing unless a `Tracer` has opened a root.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar, Token
from datetime import UTC, datetime
from typing import NamedTuple, Protocol, TypeVar

from kubette.telemetry.logs import Block, Logger, quoted

T = TypeVar("T")
Fields = Mapping[str, object]
SLOW_SECONDS = 0.5
LOGGED, EVERY_STEP = 2, 4  # verbosities
MAX_ITEMS = 100  # in one trace; deleting a collection would add one for each object

log = Logger("trace")
_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current = _current.get  # for hot paths, which ask it before they prepare anything
_lock = threading.Lock()  # held only to change or copy one trace, never while rendering


class Span(Protocol):
    """What stands for a trace in an exporter."""

    def child(self, name: str, start: float) -> Span: ...

    def step(self, name: str, when: float) -> None: ...

    def end(self, when: float, fields: Fields, *, failed: bool) -> None: ...

    def headers(self) -> Mapping[str, str]: ...


class Exporter(Protocol):
    def root(self, name: str, start: float, headers: Mapping[str, str], *, outgoing: bool) -> Span: ...


class _Step(NamedTuple):
    name: str
    at: float


class _View(NamedTuple):
    """A trace at one moment."""

    name: str
    fields: Fields
    start: float
    end: float | None
    threshold: float | None
    items: tuple[_Step | Trace, ...]

    @property
    def is_slow(self) -> bool:
        return self.end is not None and self.threshold is not None and self.end - self.start >= self.threshold


class Trace:
    def __init__(
        self, tracer: Tracer, name: str, fields: Fields, threshold: float | None, start: float, span: Span | None
    ) -> None:
        self._tracer, self._name, self._fields, self._threshold = tracer, name, fields, threshold
        self._start, self._span = start, span
        self._end: float | None = None
        self._items: list[_Step | Trace] = []
        self._entered: Token[Trace | None] | None = None

    @property
    def is_open(self) -> bool:
        return self._end is None

    def headers(self) -> Mapping[str, str]:
        """What lets the receiver of a request continue this trace."""
        return self._span.headers() if self._span and self.is_open else {}

    def step(self, name: str) -> None:
        """Something that began with the previous step has ended."""
        self._add(_Step(name, now := self._tracer.now()))
        if self._span and self.is_open:
            self._span.step(name, now)

    def child(self, name: str, threshold: float | None = None, /, **fields: object) -> Trace:
        """One that reaches a threshold of its own is logged even if its root is quick."""
        now = self._tracer.now()
        self._add(
            child := Trace(self._tracer, name, fields, threshold, now, self._span and self._span.child(name, now))
        )
        return child

    def enter(self) -> Trace:
        """Be the current trace of this task, which must also be the one to call `end`."""
        self._entered = _current.set(self)
        return self

    def end(self, *, failed: bool = False, **fields: object) -> None:
        now = self._tracer.now()
        with _lock:
            self._end, self._fields = max(now, self._start), {**self._fields, **fields}
        if self._entered:
            _current.reset(self._entered)
        if self._span:
            self._span.end(now, self._fields, failed=failed)

    def view(self) -> _View:
        with _lock:
            return _View(self._name, self._fields, self._start, self._end, self._threshold, tuple(self._items))

    def _add(self, item: _Step | Trace) -> None:
        with _lock:
            if self._end is None and len(self._items) < MAX_ITEMS:
                self._items.append(item)


class _Root(Trace):
    def end(self, *, failed: bool = False, **fields: object) -> None:
        super().end(failed=failed, **fields)
        if log.enabled(LOGGED):
            for view in _slow_parts(self.view()):
                prefix = f"Trace[{next(self._tracer.numbers)}]: "
                log.info(LOGGED, "Slow request", trace=Block([prefix + line for line in _block(view)]))


class Tracer:
    def __init__(self, now: Callable[[], float], exporter: Exporter | None = None) -> None:
        self.now, self._exporter = now, exporter
        self.numbers = itertools.count(1)

    def root(self, name: str, headers: Mapping[str, str], /, *, outgoing: bool = False, **fields: object) -> Trace:
        """`headers` may name the caller's trace. `outgoing` is for a request that we send."""
        now = self.now()
        span = self._exporter.root(name, now, headers, outgoing=outgoing) if self._exporter else None
        return _Root(self, name, fields, SLOW_SECONDS, now, span)


def step(name: str) -> None:
    if trace := _current.get():
        trace.step(name)


def within(name: str, work: Awaitable[T], subject: str = "") -> Awaitable[T]:
    """The work, as a child of the current trace."""
    parent = _current.get()
    # A task that a request once started keeps that request's context for good.
    return work if parent is None or not parent.is_open else _as_child(parent, name, work, subject)


async def _as_child(parent: Trace, name: str, work: Awaitable[T], subject: str) -> T:
    child = parent.child(name, None, **({"name": subject} if subject else {})).enter()
    try:
        result = await work
    except BaseException as error:
        child.end(failed=True, err=type(error).__name__)  # a message may repeat what the request held
        raise
    child.end()
    return result


def outgoing_headers() -> Mapping[str, str]:
    return trace.headers() if (trace := _current.get()) else {}


def _slow_parts(view: _View) -> Iterator[_View]:
    if view.is_slow:
        yield view
        return
    for item in view.items:
        if isinstance(item, Trace):
            yield from _slow_parts(item.view())


def _block(view: _View) -> list[str]:
    assert view.end is not None and view.threshold is not None
    total, began = view.end - view.start, f"{datetime.fromtimestamp(view.start, UTC):%d-%b-%Y} {_clock(view.start)}"
    return [
        f"{_title(view)} ({began}) (total time: {_milliseconds(total)}):",
        *_lines(view, view.threshold),
        f"[{total:.6g}s] [{total:.6g}s] END",
    ]


def _lines(view: _View, threshold: float) -> Iterator[str]:
    """An item is quick if it took less than an even share of the threshold."""
    quick = 0 if log.enabled(EVERY_STEP) else threshold / (len(view.items) + 1)
    previous = view.start
    for item in view.items:
        if isinstance(item, _Step):
            if item.at - previous >= quick:
                yield f"---{quoted(item.name)} {_milliseconds(item.at - previous)} ({_clock(item.at)})"
            previous = item.at
            continue
        child = item.view()
        if child.end is None:
            shown, took = not quick, "unfinished"
        else:
            shown, took = child.is_slow or child.end - child.start >= quick, _milliseconds(child.end - child.start)
        previous = max(previous, child.end or 0)
        if shown:
            lines = [f"[{_title(child)} {took} ({_clock(child.start)})"]
            lines += [f" {line}" for line in _lines(child, quick or threshold)]
            yield from (*lines[:-1], f"{lines[-1]}]")


def _title(view: _View) -> str:
    fields = ",".join(f"{key}:{quoted(value)}" for key, value in view.fields.items() if value != "")
    return f"{quoted(view.name)} {fields}".rstrip()


def _milliseconds(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"


def _clock(when: float) -> str:
    return f"{datetime.fromtimestamp(when, UTC):%H:%M:%S.%f}"[:-3]
