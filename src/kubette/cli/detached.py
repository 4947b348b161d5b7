"""Clusters in the background. Each holds a lock on its record while it lives, so a stale pid is never signalled."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

from kubette.api.errors import ApiError, InputError

FORMAT_VERSION = 1
Serve = Callable[[Callable[[Path, str], None]], object]  # runs a cluster, and calls back once it is ready


@dataclass(frozen=True)
class Detached:
    record: Path
    pid: int
    kubeconfig: Path

    def stop(self) -> None:
        """Returns once the process has released its port and data directory."""
        try:
            with self.record.open() as record:
                os.kill(self.pid, signal.SIGTERM)
                fcntl.flock(record, fcntl.LOCK_SH)
        except (FileNotFoundError, ProcessLookupError):
            pass  # it has just stopped by itself
        _forget(self.record)


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "kubette")


def running() -> list[Detached]:
    found = []
    for path in sorted(state_folder().glob("*.json")):
        with path.open() as record:
            try:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                fields = json.load(record)
                found.append(Detached(path, fields["pid"], Path(fields["kubeconfig"])))
            else:
                _forget(path)
    return found


def _forget(record: Path) -> None:
    record.unlink(missing_ok=True)
    record.with_suffix(".log").unlink(missing_ok=True)


def start(serve: Serve) -> tuple[Path, str]:
    """Returns the kubeconfig and the URL once the cluster is ready. Its output goes to a log beside its record."""
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        log, log_path = tempfile.mkstemp(".log", "cluster-", state_folder())
    except OSError as error:
        raise InputError(f"cannot write to {state_folder()}: {error.strerror}; set XDG_STATE_HOME") from None
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.close(reader)
        with open(writer, "w") as report:
            _child(serve, log, Path(log_path), report)
    os.close(writer)
    os.close(log)
    try:
        with open(reader) as report:
            outcome = json.loads(report.readline() or "{}")
    except KeyboardInterrupt:
        os.kill(pid, signal.SIGTERM)
        raise
    if "kubeconfig" in outcome:
        return Path(outcome["kubeconfig"]), outcome["url"]
    if "error" in outcome:
        Path(log_path).unlink()
    raise InputError(outcome.get("error") or f"the cluster stopped before it was ready: see {log_path}")


def _child(serve: Serve, log: int, log_path: Path, report: IO[str]) -> NoReturn:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)

    def ready(kubeconfig: Path, url: str) -> None:
        draft = log_path.with_suffix(".new")
        lock = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)  # held until the process ends
        fcntl.flock(lock, fcntl.LOCK_EX)
        fields = {"version": FORMAT_VERSION, "pid": os.getpid(), "kubeconfig": str(kubeconfig), "url": url}
        os.write(lock, json.dumps(fields).encode())
        draft.rename(log_path.with_suffix(".json"))
        print(json.dumps(fields), file=report, flush=True)

    code = 1
    try:
        serve(ready)
        code = 0
    except (InputError, ApiError) as error:
        print(json.dumps({"error": str(error)}), file=report, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)  # the parent's clean-up must not run twice
