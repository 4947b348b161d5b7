"""One cluster's metrics. Each part counts in plain numbers of its own, which become samples only on a scrape."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Family(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds, self.counts, self.sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value

    @property
    def count(self) -> int:
        return sum(self.counts)

    def merge(self, other: Histogram) -> None:
        self.counts = [own + more for own, more in zip(self.counts, other.counts, strict=True)]
        self.sum += other.sum


Sample = tuple[Family, Sequence[str], float | Histogram]  # with the values of the family's labels


class Source(Protocol):
    def samples(self) -> Iterable[Sample]: ...


S = TypeVar("S", bound=Source)


class Metrics:
    """One cluster's sources, one of each class. They outlive any component, so a restart resets no counter."""

    def __init__(self) -> None:
        self._sources: dict[type, Source] = {}

    def add(self, source: S) -> S:
        self._sources[type(source)] = source
        return source

    def get(self, kind: type[S]) -> S:
        """Made on first use."""
        source = self._sources.get(kind)
        return source if isinstance(source, kind) else self.add(kind())

    def exposition(self) -> bytes:
        """All of them and those of the process, in Prometheus's text format."""
        return _exposition(sample for source in self._sources.values() for sample in source.samples())


def exponential(first: float, factor: float, count: int) -> tuple[float, ...]:
    """By repeated multiplication, whose rounding errors are part of upstream's `le` labels."""
    bounds = [first]
    while len(bounds) < count:
        bounds.append(bounds[-1] * factor)
    return tuple(bounds)


def _exposition(samples: Iterable[Sample]) -> bytes:
    import prometheus_client as prometheus

    families: dict[Family, prometheus.Metric] = {}
    for family, values, value in samples:
        if family not in families:
            name = family.name.removesuffix("_total") if family.kind == "counter" else family.name
            families[family] = prometheus.Metric(name, family.help, family.kind)
        for suffix, more, number in _lines(value):
            labels = dict(zip(family.labels, values, strict=True)) | more
            families[family].add_sample(family.name + suffix, labels, number)

    class Collected:
        def collect(self) -> Iterable[prometheus.Metric]:
            return (families[family] for family in sorted(families))

    registry = prometheus.CollectorRegistry()
    registry.register(Collected())
    prometheus.ProcessCollector(registry=registry)
    return prometheus.generate_latest(registry)


def _lines(value: float | Histogram) -> Iterator[tuple[str, dict[str, str], float]]:
    if not isinstance(value, Histogram):
        yield "", {}, value
        return
    total = 0
    for bound, count in zip((*value.bounds, "+Inf"), value.counts, strict=True):
        total += count
        yield "_bucket", {"le": str(bound).removesuffix(".0")}, total
    yield "_sum", {}, value.sum
    yield "_count", {}, total
