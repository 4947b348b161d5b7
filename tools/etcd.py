"""Runs an etcd cluster on loopback, whose members can be killed and started again."""

import http.client
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tools.upstream import READY_SECONDS, free_port, program


class Etcd:
    def __init__(self, folder: Path, size: int, flags: Sequence[str], scheme: str, stack: ExitStack) -> None:
        self._folder, self._flags, self._stack = folder, flags, stack
        self._peers = [f"http://127.0.0.1:{free_port()}" for _ in range(size)]
        self._health_ports = [free_port() for _ in range(size)]
        self.urls = [f"{scheme}://127.0.0.1:{free_port()}" for _ in range(size)]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, index: int) -> None:
        (folder := self._folder / f"member-{index}").mkdir(parents=True, exist_ok=True)
        flags = [
            f"--name=m{index}",
            f"--data-dir={folder}/data",
            f"--listen-client-urls={self.urls[index]}",
            f"--advertise-client-urls={self.urls[index]}",
            f"--listen-peer-urls={self._peers[index]}",
            f"--initial-advertise-peer-urls={self._peers[index]}",
            f"--listen-metrics-urls=http://127.0.0.1:{self._health_ports[index]}",
            f"--initial-cluster={','.join(f'm{number}={url}' for number, url in enumerate(self._peers))}",
        ]
        self.processes[index] = self._stack.enter_context(program("etcd", folder, *flags, *self._flags))

    def kill(self, index: int) -> None:
        process = self.processes.pop(index)
        process.kill()
        process.wait()

    def wait_until_healthy(self) -> None:
        deadline = time.monotonic() + READY_SECONDS
        while not all(map(self._is_healthy, self.processes)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"etcd is not healthy after {READY_SECONDS} s; see its logs in {self._folder}")
            time.sleep(0.05)

    def leader(self) -> int:
        self.wait_until_healthy()
        return max(self.processes, key=lambda index: self.metric(index, "etcd_server_is_leader"))

    def metric(self, index: int, name: str) -> float:
        lines = (self._get(index, "/metrics") or "").splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))

    def _is_healthy(self, index: int) -> bool:
        return self._get(index, "/health") is not None

    def _get(self, index: int, path: str) -> str | None:
        connection = http.client.HTTPConnection("127.0.0.1", self._health_ports[index], timeout=10)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", path)
            if (response := connection.getresponse()).status == 200:
                return response.read().decode()
        return None


@contextmanager
def etcd(folder: Path, size: int = 1, flags: Sequence[str] = (), scheme: str = "http") -> Iterator[Etcd]:
    with ExitStack() as stack:
        cluster = Etcd(folder, size, flags, scheme, stack)
        for index in range(size):
            cluster.start(index)
        cluster.wait_until_healthy()
        yield cluster
