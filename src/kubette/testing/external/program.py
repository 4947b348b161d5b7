"""The program under test: a subprocess and all that it starts."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil

from kubette.api.errors import InputError
from kubette.cluster.wiring.kubeconfig import environment_for

OUTPUT_BYTES, OUTPUT_LINES = 8192, 15


class Program:
    def __init__(self, command: Sequence[str], kubeconfig: Path) -> None:
        self._command, self._kubeconfig, self._output = command, str(kubeconfig), kubeconfig.with_name("output")
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        try:
            with self._output.open("ab") as output:
                self._process = subprocess.Popen(
                    self._command,
                    env=environment_for(self._kubeconfig),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            raise InputError(f"cannot run {self._command[0]}: {error.strerror}") from None

    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    def kill(self) -> None:
        """SIGKILL, as when a container ends: nothing runs a shutdown handler, and no child is left."""
        if (process := self._process) is None:
            return
        self._process = None
        descendants = self._tree(process.pid) if process.poll() is None else []
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, 9)
        # A daemon has left the process group and lost its parent, but it still has this run's kubeconfig.
        for each in psutil.process_iter(["environ"]):
            if (each.info["environ"] or {}).get("KUBECONFIG") == self._kubeconfig:
                descendants.append(each)
        for each in descendants:
            with contextlib.suppress(psutil.Error):
                each.kill()
        process.wait()

    def cpu_seconds(self) -> float:
        total = 0.0
        for each in self._tree(self._process.pid) if self._process else ():
            with contextlib.suppress(psutil.Error):
                total += sum(each.cpu_times()[:4])
        return total

    def listening_ports(self) -> set[int]:
        ports = set()
        for each in self._tree(self._process.pid) if self._process else ():
            with contextlib.suppress(psutil.Error):
                ports |= {one.laddr.port for one in each.net_connections("tcp") if one.status == psutil.CONN_LISTEN}
        return ports

    def last_output(self) -> str:
        with self._output.open("rb") as output:
            output.seek(max(self._output.stat().st_size - OUTPUT_BYTES, 0))
            return "\n".join(output.read().decode(errors="replace").splitlines()[-OUTPUT_LINES:])

    @staticmethod
    def _tree(pid: int) -> list[psutil.Process]:
        try:
            root = psutil.Process(pid)
            return [root, *root.children(recursive=True)]
        except psutil.Error:
            return []
