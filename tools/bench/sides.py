"""Starts either side afresh, with only the components that a workload needs."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tools.upstream import upstream

COMPONENTS = ("scheduler", "controllers", "node")


@dataclass(frozen=True)
class Side:
    kubeconfig: Path
    processes: list[psutil.Process]
    ready_seconds: float

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def resident_mib(self) -> float:
        return sum(process.memory_info().rss for process in self.processes) / 2**20


@contextmanager
def kubette_side(components: Collection[str], nodes: int = 0) -> Iterator[Side]:
    with tempfile.TemporaryDirectory() as folder:
        disabled = ",".join(name for name in COMPONENTS if name not in components)
        command = [
            sys.executable,
            "-m",
            "kubette",
            "up",
            f"--nodes={nodes}",
            f"--data-dir={folder}",
            f"--disable={disabled}",
        ]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                if not process.stdout.readline():
                    raise RuntimeError(f"{' '.join(command)} failed")
                yield Side(Path(folder, "kubeconfig"), [psutil.Process(process.pid)], time.perf_counter() - started)
            finally:
                process.kill()


@contextmanager
def upstream_side(components: Collection[str], nodes: int = 0) -> Iterator[Side]:
    """Ready when its API server is. It has no kubelet, and so no nodes of its own."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with upstream(Path(folder), *components) as server:
            yield Side(server.kubeconfig, list(map(psutil.Process, server.pids)), time.perf_counter() - started)


SIDES = {"upstream": upstream_side, "kubette": kubette_side}
