"""What `run_operator` is asked to run, and how a cluster with real sockets runs it.

There the operator is a process of its own. Its handlers make their own clients from `KUBECONFIG`, and only so can all
of them be the service account while the test is still the administrator.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kubette.api.errors import InputError
from kubette.api.objects import Obj, name_of, namespace_of
from kubette.cluster.api.identities import kubeconfig_for
from kubette.cluster.wiring.kubeconfig import environment_for, kubeconfig_text, write_kubeconfig
from kubette.cluster.wiring.parts import Parts
from kubette.formats.files import FilePath

LAST_LINES = 15
# The test's own path comes first only after kopf has loaded, or a user's operator.py would hide Python's.
_MAIN = "import sys; path = {path!r}; sys.path += path; from kopf.cli import main; sys.path[:] = path; main()"


@dataclass(frozen=True)
class Operator:
    source: Path | str  # a file, or a module's name
    namespace: str | None
    peering: str | None
    priority: int | None

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, Path) else self.source


def source_of(given: FilePath) -> Path | str:
    if importlib.util.find_spec("kopf") is None:
        raise InputError("run_operator needs kopf: pip install kopf")
    if not isinstance(given, str) or given.endswith(".py") or os.sep in given:
        if not Path(given).is_file():
            raise InputError(f"cannot run the operator {given}: there is no such file")
        return Path(given).absolute()
    package = given.partition(".")[0]
    if not package or (package not in sys.modules and importlib.util.find_spec(package) is None):
        raise InputError(f"cannot run the operator {given!r}: there is no such module")
    return given


async def kubeconfig_of(parts: Parts, account: Obj | None) -> Path:
    if account:
        return await kubeconfig_for(parts, parts.url(), None, (), name_of(account), namespace_of(account))
    credentials, path = parts.identity.credentials, parts.temporary_folder / "admin-kubeconfig"
    login = {"token": credentials.admin_token}
    write_kubeconfig(path, kubeconfig_text(parts.url(), credentials.ca_certificate, "kubette", login))
    return path


class OperatorProcess:
    def __init__(self, operator: Operator, kubeconfig: Path) -> None:
        self._name, self._is_killed = operator.name, False
        flags = {"namespace": operator.namespace, "peering": operator.peering, "priority": operator.priority}
        arguments = [
            *(f"--{flag}={value}" for flag, value in flags.items() if value is not None),
            *(["--all-namespaces"] if operator.namespace is None else []),
            str(operator.source) if isinstance(operator.source, Path) else f"--module={operator.source}",
        ]
        self._process = subprocess.Popen(
            [sys.executable, "-Pu", "-c", _MAIN.format(path=list(map(str, sys.path))), "run", *arguments],
            env=environment_for(kubeconfig),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )

    async def supervise(self) -> None:
        """Raises if it exits by itself."""
        with ThreadPoolExecutor(1) as reader:
            try:
                last_lines = await asyncio.wrap_future(reader.submit(self._relay_output))
            finally:
                was_killed = self._is_killed
                self.kill()
        if not was_killed:
            raise RuntimeError(f"the operator {self._name} exited with code {self._process.returncode}:\n{last_lines}")

    def kill(self) -> None:
        if not self._is_killed:
            self._is_killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _relay_output(self) -> str:
        last: deque[str] = deque(maxlen=LAST_LINES)
        with self._process:
            for line in self._process.stdout or ():
                last.append(line)
                with contextlib.suppress(ValueError):  # pytest has just closed the stream that it captured to
                    sys.stderr.write(line)
        return "".join(last)
