"""Keeps a test's subprocesses from the user's real servers.

A subprocess inherits `KUBECONFIG`. One that is given an environment of its own gets the variable added. One that
would read ~/.kube/config regardless finds the test's cluster there, because its `HOME` is a folder of links to
everything in the real one but `.kube`. A command line that names a real server, or a kubeconfig of one, is refused.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kubette.cluster.api.blocking import THREAD_NAME
from kubette.testing.guard.servers import RealServers, Target, address_of, placeholder
from kubette.testing.patching import replace

_COMMAND_POSITIONS = {"subprocess.Popen": 1, "os.posix_spawn": 1, "os.exec": 1, "os.system": 0}  # in each audit event
_KUBECONFIG_OR_URL = re.compile(r"""(?:kubeconfig[= ]+["']?|(?=https?://))([^\s"';&|)]+)""", re.IGNORECASE)
_guards: list[RealServers] = []


def guard_subprocesses(real: RealServers, target: Target, undo: contextlib.ExitStack) -> None:
    if not real.addresses:
        return
    _add_audit_hook()
    _guards.append(real)
    undo.callback(_guards.pop)
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_guarded(process: Any, *arguments: Any, **options: Any) -> None:
        if threading.current_thread().name != THREAD_NAME:  # a pod gets only the variables of its spec
            given = options.get("env")
            options["env"] = _environment(os.environ if given is None else given, real, target)
        start(process, *arguments, **options)

    replace(undo, subprocess.Popen, "__init__", start_guarded)


def _environment(given: Mapping[Any, Any], real: RealServers, target: Target) -> dict[str, str]:
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    listed = [Path(each).expanduser() for each in env.get("KUBECONFIG", "").split(os.pathsep) if each]
    home = Path(env.get("HOME", real.home))
    if any(map(real.are_named_in, listed)) or (not listed and home == real.home):
        env["KUBECONFIG"] = str(target.kubeconfig)
    if real.are_named_in(home / ".kube/config"):
        env["HOME"] = str(_home_without_kubeconfig(home, target))
    return env


def _home_without_kubeconfig(home: Path, target: Target) -> Path:
    """It lasts as long as this process, since a subprocess may outlive the test that started it."""
    links = placeholder().kubeconfig.with_name(f"home-{hashlib.sha256(bytes(home)).hexdigest()[:8]}")
    (links / ".kube").mkdir(parents=True, exist_ok=True)
    (links / ".kube/config").unlink(missing_ok=True)
    (links / ".kube/config").symlink_to(target.kubeconfig)
    for original in home.iterdir():
        with contextlib.suppress(FileExistsError):
            (links / original.name).symlink_to(original)
    return links


@functools.cache
def _add_audit_hook() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _COMMAND_POSITIONS and _guards:
            command = arguments[_COMMAND_POSITIONS[event]]
            words = [os.fsdecode(word) for word in (command if isinstance(command, list | tuple) else [command])]
            folder = arguments[2] if event == "subprocess.Popen" else None
            _check(words, Path(os.fsdecode(folder or ".")), _guards[-1])

    sys.addaudithook(audit)


def _check(words: list[str], folder: Path, real: RealServers) -> None:
    named = _KUBECONFIG_OR_URL.findall(" ".join(words))
    # A path may hold spaces, and a script may take it with no flag.
    whole = [word.removeprefix("--kubeconfig=") for word in words]
    for text in (*named, *(word for word in whole if "config" in word.lower() or ".kube" in word)):
        if text.startswith(("http://", "https://")):
            is_real = (address := address_of(text)) is not None and real.include(*address)
        else:
            is_real = real.are_named_in(folder / os.path.expanduser(os.path.expandvars(text)))
        if is_real:
            raise RuntimeError(
                f"{text} leads to a server of your own kubeconfig, and a kubette test reaches only kubette: "
                "leave it out of the command, which inherits KUBECONFIG"
            )
