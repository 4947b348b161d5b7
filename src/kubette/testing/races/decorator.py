"""`simulate` runs a test once on the cluster's clock. `explore` runs it under many seeds, with faults."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from kubette.api.errors import InputError
from kubette.cluster.api.manifests import Source, documents_of
from kubette.cluster.options import Options, split_names
from kubette.cluster.snapshot import Snapshot
from kubette.formats.files import FilePath
from kubette.testing.guard import guarded
from kubette.testing.guard.servers import placeholder
from kubette.testing.races.fault_plan import DEFAULT_KINDS, KINDS, Replay
from kubette.testing.races.run import Outcome, Scenario, run_once
from kubette.testing.races.shrinking import shrink

Test = Callable[..., object]
REPLAY_VARIABLE, SEEDS_VARIABLE = "KUBETTE_REPLAY", "KUBETTE_SEEDS"
MAX_NAMED_FAULTS = 100  # a run that will not shrink to these is replayed by its seed alone
_NOT_FAILURES = ("Skipped", "XFailed", "Exit")  # pytest's other outcomes


class RaceFound(AssertionError):
    """An explored test failed. The failure itself is its `__cause__`."""

    def __init__(self, message: str, *, seed: int = 0, replay: str = "", timeline: str = "") -> None:
        super().__init__(message)
        self.seed = seed
        self.replay = replay  # the value for KUBETTE_REPLAY
        self.timeline = timeline  # whole, where the message has an excerpt


def explore(
    *,
    seeds: int | Iterable[int] = 100,
    faults: Collection[str] = DEFAULT_KINDS,
    nodes: int | None = None,
    manifests: Source | Iterable[Source] = (),
    disable: str | Sequence[str] = (),
    disable_admission: str | Sequence[str] = (),
    like: Literal["kind"] | None = None,
    snapshot: Snapshot | None = None,
    scheduler_config: FilePath | Mapping[str, Any] | None = None,
) -> Callable[[Test], Callable[..., None]]:
    """Runs `def test(sim, ...)`, plain or async, once for each seed, each time in a fresh cluster.

    `faults` are among "delay", "crash", "expire", "error" and "restart". The other options are `Cluster`'s.
    """
    chosen, kinds = (
        list(range(seeds) if isinstance(seeds, int) else seeds),
        split_names(faults if isinstance(faults, str) else list(faults)),
    )
    if not chosen:
        raise InputError("explore needs at least one seed")
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"explore knows no fault {unknown[0]!r}: the faults are {', '.join(KINDS)}")

    options = {"nodes": nodes, "like": like, "snapshot": snapshot, "scheduler_config": scheduler_config}
    return _decorator(
        lambda scenario: _search(scenario, chosen),
        faults=kinds,
        manifests=manifests,
        disable=disable,
        disable_admission=disable_admission,
        **options,
    )


def simulate(
    test: Test | None = None,
    /,
    *,
    seed: int = 0,
    nodes: int | None = None,
    manifests: Source | Iterable[Source] = (),
    disable: str | Sequence[str] = (),
    disable_admission: str | Sequence[str] = (),
    like: Literal["kind"] | None = None,
    snapshot: Snapshot | None = None,
    scheduler_config: FilePath | Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Runs `def test(sim, ...)`, plain or async, once and with no faults, on the cluster's clock.

    The options are `Cluster`'s. A failure is raised as it is, with the timeline as a note.
    """
    options = {"nodes": nodes, "like": like, "snapshot": snapshot, "scheduler_config": scheduler_config}
    decorate = _decorator(
        lambda scenario: _run_without_faults(scenario, seed),
        faults=(),
        manifests=manifests,
        disable=disable,
        disable_admission=disable_admission,
        **options,
    )
    return decorate if test is None else decorate(test)


def _decorator(
    run: Callable[[Scenario], BaseException | None], **options: Any
) -> Callable[[Test], Callable[..., None]]:
    def decorate(test: Test) -> Callable[..., None]:
        signature = inspect.signature(test)
        if not (names := [name for name in signature.parameters if name != "self"]):
            raise InputError(f"a simulated test takes the cluster as an argument: `def {test.__name__}(sim)`")
        if inspect.isgeneratorfunction(test) or inspect.isasyncgenfunction(test):
            raise InputError(f"{test.__name__} has a `yield`, so it cannot be a simulated test")
        sim_name = "sim" if "sim" in names else names[0]
        others = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != sim_name])

        @functools.wraps(test)
        def simulated(*arguments: Any, **keywords: Any) -> None:
            __tracebackhide__ = True
            given = others.bind(*arguments, **keywords).arguments

            def call(sim: Any) -> Any:
                __tracebackhide__ = True
                return test(**given, **{sim_name: sim})

            async def call_async(sim: Any) -> None:
                __tracebackhide__ = True
                await call(sim)

            scenario = scenario_of(call_async if inspect.iscoroutinefunction(test) else call, **options)
            with guarded(placeholder()):
                if (failure := _off_any_loop(lambda: run(scenario))) is not None:
                    raise failure

        vars(simulated).update(__signature__=others, kubette_simulated=True)
        return simulated

    return decorate


def scenario_of(
    test: Callable[[Any], object],
    *,
    faults: Collection[str],
    manifests: Source | Iterable[Source] = (),
    disable: str | Sequence[str] = (),
    disable_admission: str | Sequence[str] = (),
    **options: Any,
) -> Scenario:
    options |= {"disable": split_names(disable), "disable_admission": split_names(disable_admission)}
    return Scenario(test, Options(manifests=documents_of(manifests), **options), faults)


def _off_any_loop(search: Callable[[], BaseException | None]) -> BaseException | None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(search).result()
    return search()


def _run_without_faults(scenario: Scenario, seed: int) -> BaseException | None:
    outcome = run_once(scenario, Replay(seed))
    if (failure := outcome.failure) is not None and type(failure).__name__ not in _NOT_FAILURES:
        if outcome.cause:
            failure.add_note(f"\nThe test fails because {outcome.cause}.")
        if len(outcome.timeline):
            failure.add_note(f"\nThe timeline:\n{outcome.timeline.excerpt()}")
    return failure


def _search(scenario: Scenario, seeds: Sequence[int]) -> RaceFound | None:
    if text := os.environ.get(REPLAY_VARIABLE):
        if (replay := Replay.parse(text)) is None:
            raise InputError(f"{REPLAY_VARIABLE} must be a seed, or what a failed run printed, not {text!r}")
        outcome = run_once(scenario, replay)
        return _report(outcome, outcome.timeline.whole()) if outcome.failure else None
    if count := os.environ.get(SEEDS_VARIABLE):
        if not count.isdecimal() or not int(count):
            raise InputError(f"{SEEDS_VARIABLE} must be a number of seeds, not {count!r}")
        seeds = range(int(count))
    for seed in seeds:
        if (failure := (outcome := run_once(scenario, Replay(seed))).failure) is not None:
            if type(failure).__name__ in _NOT_FAILURES:
                raise failure
            return _explained(scenario, outcome)
    return None


def _explained(scenario: Scenario, outcome: Outcome) -> RaceFound:
    shrunk = shrink(scenario, outcome)
    if len(shrunk.faults) > MAX_NAMED_FAULTS:
        return _report(outcome, outcome.timeline.excerpt())
    found, again = _report(shrunk, shrunk.timeline.excerpt()), run_once(scenario, shrunk.replay)
    if again.failure is None or again.timeline.whole() != found.timeline:
        found.add_note(
            "A second run with the same faults went differently. The test depends on something besides its seed: "
            "`secrets`, a subprocess, the order of a set, or state left by an earlier run."
        )
    return found


def _report(outcome: Outcome, shown: str) -> RaceFound:
    count, failure = len(outcome.faults), outcome.failure
    seed, replay = outcome.replay.seed, str(outcome.replay)
    test = os.environ.get("PYTEST_CURRENT_TEST", "").removesuffix(" (call)")
    faults = f"{count} {'fault' if count == 1 else 'faults'}, marked >>" if count else "no fault at all"
    why = f"with {faults}"
    if outcome.cause:
        why = f"because {outcome.cause}, after {faults}" if count else f"because {outcome.cause}"
    message = (
        f"seed {seed} fails {why}\n\n{shown}\n\n{type(failure).__name__}: {failure}\n\n"
        f"Replay it with: {REPLAY_VARIABLE}={replay}" + (f" pytest {shlex.quote(test)}" if test else "")
    )
    found = RaceFound(message, seed=seed, replay=replay, timeline=outcome.timeline.whole())
    found.__cause__ = failure
    return found
