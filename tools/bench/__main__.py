"""`python -m tools.bench [NAME...]`. Results gather in one folder, so a run can be made in parts."""

import argparse
import asyncio
import itertools
import json
import os
import platform
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

from kubette.tasks import new_loop
from tools import binaries
from tools.bench import report
from tools.bench.alone import MEASURES, measure
from tools.bench.driver import Timing, driving
from tools.bench.report import Comparison
from tools.bench.sides import COMPONENTS, SIDES, Side
from tools.bench.workloads import WORKLOADS, Size, Workload

RUNS, IDLE_SECONDS = 3, 3


def start_up(runs: int) -> list[Comparison]:
    seconds, memory = defaultdict(list), defaultdict(list)
    for _, (name, start) in itertools.product(range(runs), SIDES.items()):
        with start(COMPONENTS, 3) as side:
            seconds[name].append(side.ready_seconds)
            time.sleep(IDLE_SECONDS)
            memory[name].append(side.resident_mib())
    return [Comparison("command to ready", "s", **seconds), Comparison("idle memory", "MiB", **memory)]


def compare(workload: Workload, size: Size, runs: int) -> Comparison:
    """The sides take turns, so that a slow minute of the machine does not fall on one of them alone."""

    async def drive(side: Side) -> Timing:
        async with driving(side) as driver:
            return await workload.run(driver, size)

    rates, cpu_seconds = defaultdict(list), defaultdict(float)
    for _, (name, start) in itertools.product(range(runs), SIDES.items()):
        with start(workload.components) as side, asyncio.Runner(loop_factory=new_loop) as runner:
            timing = runner.run(drive(side))
        rates[name].append(timing.count / timing.seconds)
        cpu_seconds[name] += timing.server_cpu_seconds
    share = cpu_seconds["kubette"] / (cpu_seconds["upstream"] or 1)
    return Comparison(workload.title, workload.unit, **rates, cpu_share=share)


def machine() -> str:
    etcd = subprocess.check_output([binaries.path("etcd"), "--version"], text=True).split()[2]
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, upstream on etcd {etcd}."
    )


def run(name: str, size: Size, runs: int) -> list[object]:
    if name in MEASURES:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that no earlier workload's heap is in the way
            return list(fresh.submit(measure, name, size).result())
    return [asdict(each) for each in (start_up(runs) if name == "start" else [compare(WORKLOADS[name], size, runs)])]


def main() -> None:
    names = ["start", *WORKLOADS, *MEASURES]
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--nodes", type=int, default=Size.nodes)
    parser.add_argument("--pods", type=int, default=Size.pods)
    parser.add_argument("--runs", type=int, default=RUNS, help="of each comparison with upstream")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"unknown workload {min(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    path = arguments.out / "results.json"
    results = json.loads(path.read_text()) if arguments.names and path.exists() else {}
    for name in arguments.names or names:
        results[name] = run(name, Size(arguments.nodes, arguments.pods), arguments.runs)
        path.write_text(json.dumps(results, indent=1))
        print(name, results[name], flush=True)
    comparisons = [Comparison(**row) for name in names if name not in MEASURES for row in results.get(name, ())]
    text = f"{report.tables(comparisons, [row for name in MEASURES for row in results.get(name, ())])}\n\n{machine()}\n"
    (arguments.out / "performance.md").write_text(text)
    if comparisons:
        (arguments.out / "performance.svg").write_text(report.chart(comparisons))
    print(text)


if __name__ == "__main__":
    main()
