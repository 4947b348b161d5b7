"""python -m tools.explore --seeds 5000, or --show SEED for one failure's shrunk timeline."""

import argparse
import gc
import os
import sys
import time

from kubette.telemetry import logs
from kubette.testing import RaceFound, explore
from kubette.testing.races.decorator import scenario_of
from kubette.testing.races.fault_plan import Replay
from kubette.testing.races.run import run_once
from tools.explore.story import mixed_story, options


def survey(seeds: range) -> int:
    """Goes on past failures, and shrinks none. Returns how many there were."""
    scenario, failures, faults, start = scenario_of(mixed_story, **options()), 0, 0, time.process_time()
    for count, seed in enumerate(seeds, 1):
        outcome = run_once(scenario, Replay(seed))
        faults += len(outcome.faults)
        if failure := outcome.failure:
            failures += 1
            print(f"seed {seed}: {type(failure).__name__}: {' '.join(str(failure).split())[:300]}", flush=True)
        if count % 250 == 0 or count == len(seeds):
            seconds = time.process_time() - start
            print(f"{count} seeds, {faults} faults, {failures} failed, {seconds:.0f} s of CPU", flush=True)
    return failures


def show(seed: int) -> int:
    try:
        explore(seeds=[seed], **options())(mixed_story)()
    except RaceFound as found:
        print(found.timeline, f"{found.__cause__!r}", f"KUBETTE_REPLAY={found.replay}", sep="\n\n")
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--show", type=int, metavar="SEED", help="shrink this seed's failure, and print its timeline")
    arguments = parser.parse_args()
    logs.configure(stream=open(os.devnull, "w"))  # noqa: SIM115 - components report the injected errors
    gc.set_threshold(100_000)  # a cluster is garbage only once its run is over
    options()
    gc.freeze()  # what the first cluster has loaded stays for good
    if arguments.show is not None:
        return show(arguments.show)
    return int(survey(range(arguments.first, arguments.first + arguments.seeds)) > 0)


if __name__ == "__main__":
    sys.exit(main())
