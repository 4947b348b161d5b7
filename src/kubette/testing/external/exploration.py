"""Runs the steps with no fault to learn the program's writes and final objects, and then once for each case."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from kubette.api.objects import Obj
from kubette.testing.external.cases import Case, Write, all_cases
from kubette.testing.external.comparison import Baseline
from kubette.testing.external.run import Experiment, Run, RunFailed

WAITING_RUNS_PER_JOB = 4  # a run that only waits for a retry costs memory, but no CPU
OnProgress = Callable[[str, int, int | None], None]  # what is going on, the cases done, and the cases in all


@dataclass(frozen=True)
class Finding:
    case: Case | None  # None if it takes no fault
    problems: Sequence[str]
    timeline: str
    output: str


@dataclass
class Outcome:
    writes: Sequence[Write] = ()
    passed: list[Case] = field(default_factory=list)
    not_reached: list[Case] = field(default_factory=list)  # the write that the fault waits for did not come
    findings: list[Finding] = field(default_factory=list)
    uncompared: Sequence[str] = ()


class _Stop(Exception):
    """Ends the other runs after a finding."""


class Exploration:
    def __init__(self, experiment: Experiment, jobs: int, on_progress: OnProgress, *, keep_going: bool) -> None:
        self._experiment, self._jobs, self._on_progress, self._keep_going = experiment, jobs, on_progress, keep_going
        self._outcome = Outcome()
        self._ends_with_no_fault: list[Sequence[Obj]] = []
        self._ports: list[set[int]] = []

    async def run(self, chosen: Sequence[Case]) -> Outcome:
        outcome = self._outcome
        try:
            for number in (1, 2):
                self._on_progress(f"Run {number} of 2 with no fault", 0, None)
                await self._run_with_no_fault()
            self._working = asyncio.Semaphore(self._jobs)
            # Two copies of a program with a fixed port, such as one for metrics, cannot run at once.
            self._alive = asyncio.Semaphore(1 if set.intersection(*self._ports) else self._jobs * WAITING_RUNS_PER_JOB)
            cases = chosen or all_cases(outcome.writes, len(self._experiment.steps))
            self._on_progress("Cases", 0, len(cases))
            async with asyncio.TaskGroup() as runs:
                for case in cases:
                    runs.create_task(self._try(case, len(cases)))
        except* _Stop:
            pass
        except* Exception as errors:
            raise errors.exceptions[0] from None
        return outcome

    async def _run_with_no_fault(self) -> None:
        async with Run(self._experiment, None).started() as run:
            try:
                await run.take_steps()
            except RunFailed as failure:
                self._outcome.findings.append(_finding(run, [str(failure)]))
                raise _Stop from None
            self._outcome.writes = self._outcome.writes or run.interceptor.counter.writes
            self._ports.append(run.program.listening_ports())
            self._ends_with_no_fault.append(run.objects())
            self._baseline = Baseline(self._ends_with_no_fault)
            # Fields may vary, but a program that sometimes leaves more objects has a race of its own.
            if problems := self._baseline.differences(run.objects()):
                self._outcome.findings.append(
                    _finding(run, [each.replace("with no fault", "in the first run") for each in problems])
                )
                raise _Stop
            self._outcome.uncompared = self._baseline.uncompared()

    async def _try(self, case: Case, total: int) -> None:
        outcome = self._outcome
        async with self._alive:
            finding, objects, injected = await self._run_case(case)
            if finding and objects is not None:
                # Two runs can agree by chance on something that varies, such as the minute. A third shows that.
                if len(self._ends_with_no_fault) == 2:
                    await self._run_with_no_fault()
                problems = self._baseline.differences(objects)
                finding = replace(finding, problems=problems) if problems else None
        if finding:
            outcome.findings.append(finding)
        else:
            (outcome.passed if injected else outcome.not_reached).append(case)
        self._on_progress("Cases", len(outcome.passed) + len(outcome.not_reached) + len(outcome.findings), total)
        if finding and not self._keep_going:
            raise _Stop

    async def _run_case(self, case: Case) -> tuple[Finding | None, Sequence[Obj] | None, bool]:
        """The finding if any, the final objects if the run came to rest, and whether its fault was injected."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with self._working:
                    run = await stack.enter_async_context(Run(self._experiment, case).started())
                    await run.take_steps()

                def is_right() -> bool:
                    return not self._baseline.differences(run.objects())

                passes = is_right() or await run.wait_until(is_right)
            except RunFailed as failure:
                return _finding(run, [str(failure)]), None, run.interceptor.injected
            return None if passes else _finding(run, []), run.objects(), run.interceptor.injected


def _finding(run: Run, problems: Sequence[str]) -> Finding:
    case = run.case if run.interceptor.injected else None
    return Finding(case, problems, run.timeline.excerpt(), run.program.last_output())
