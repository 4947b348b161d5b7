"""The long fault runs: `python -m tools.faults [NAME ...]`. Each prints one line of JSON."""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random

from tools.faults import crashes, disks, pressure
from tools.faults.servers import Failed

RUNS = {
    "kill": partial(crashes.kill_in_mid_write, kills=100),
    "full-disk": partial(disks.fill_the_disk, tmpfs=True),
    "damage": partial(disks.damage_the_database, trials=28),
    "one-of-three": partial(crashes.lose_one_of_three, rounds=12, writes=400),
    "no-quorum": partial(crashes.lose_the_quorum, writes=400),
    "hand-over": partial(crashes.hand_over, graceful=9, crashes=3),
    "overload": partial(pressure.overload, requests=2000, body_bytes=100),
    "churn-sqlite": partial(pressure.churn_on_sqlite, rounds=1000, step=pressure.an_application),
    "churn-etcd": partial(pressure.churn_on_etcd, rounds=600, step=pressure.an_application),
    "churn-etcd-large": partial(pressure.churn_on_etcd, rounds=600, step=pressure.a_large_object),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RUNS)}; all by default")
    parser.add_argument("--seed", type=int, default=0, help="for the clients' choices and the moments of the faults")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in RUNS]:
        parser.error(f"no run is named {', '.join(unknown)}")
    failed = [name for name in arguments.names or RUNS if not _passes(name, arguments.seed)]
    return 1 if failed else 0


def _passes(name: str, seed: int) -> bool:
    folder, began = Path(tempfile.mkdtemp(prefix=f"kubette-{name}-")), time.monotonic()
    try:
        report = asyncio.run(RUNS[name](folder, Random(seed)))
        shutil.rmtree(folder)
    except Failed as failure:
        report = {"failed": str(failure), "logs": str(folder)}
    circumstances = {"seconds": round(time.monotonic() - began), "load": round(os.getloadavg()[1], 1)}
    print(json.dumps({"run": name, **report, **circumstances}), flush=True)
    return "failed" not in report


if __name__ == "__main__":
    sys.exit(main())
