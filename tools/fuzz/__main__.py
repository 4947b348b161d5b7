"""python -m tools.fuzz [--kubeconfig FILE] [--kinds Pod,Job] [--seed N] [--count N] [--applies | --empties]"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from kubette.api.objects import Obj
from tools.fuzz import applies, subjects
from tools.fuzz.session import Report, fuzz, load_seeds, session
from tools.upstream import NO_WATCH_CACHE, upstream


async def _applies(kubeconfig: Path, seeds: range) -> Report:
    async with session(kubeconfig) as running:
        for subject in (*subjects.BUILT_IN, *subjects.custom(f"{running.namespace}.example.com", None)):
            await applies.tell(running, subject, seeds)
        return running.report


async def _empties(kubeconfig: Path, seeds: Sequence[Obj]) -> Report:
    async with session(kubeconfig) as running:
        seen: set[str] = set()
        for seed in seeds:
            await running.sweep_empties(seed, seen)
        return running.report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description="Compare dry runs with kube-apiserver's.")
    parser.add_argument("files", nargs="*", type=Path, help="seed files (default: all in tools/fuzz/seeds)")
    parser.add_argument("--kubeconfig", type=Path, help="of a throwaway kube-apiserver (default: start one)")
    parser.add_argument("--kinds", default="", help="only these, separated by commas")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200, help="cases for each seed object")
    parser.add_argument("--messages", action="store_true", help="also compare the wording of causes")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE", help="for the namespace")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--applies", action="store_true", help="tell COUNT stories of server-side apply for each subject")
    mode.add_argument("--empties", action="store_true", help="try each list and map of the seeds empty")
    options = parser.parse_args()
    kinds = options.kinds.lower().split(",")
    seeds = [obj for obj in load_seeds(options.files) if not options.kinds or obj["kind"].lower() in kinds]
    if not seeds:
        parser.error("no seed object is of these kinds")
    labels = {key: value for key, _, value in (label.partition("=") for label in options.label)}
    with ExitStack() as stack:
        kubeconfig = options.kubeconfig
        if kubeconfig is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            kubeconfig = stack.enter_context(upstream(folder, flags=[NO_WATCH_CACHE])).kubeconfig
        if options.applies:
            run = _applies(kubeconfig, range(options.seed, options.seed + options.count))
        elif options.empties:
            run = _empties(kubeconfig, seeds)
        else:
            run = fuzz(
                kubeconfig, seeds, seed=options.seed, count=options.count, messages=options.messages, labels=labels
            )
        report = asyncio.run(run)
    print(report)
    return 1 if report.differing else 0


sys.exit(main())
