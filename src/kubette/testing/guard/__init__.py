"""Points a test at its cluster, and keeps it from the user's real ones.

`KUBECONFIG` sends well-behaved code to the test's cluster. Whatever ignores it is stopped below the libraries: the
process may not connect to a server of the user's kubeconfigs, nor start a subprocess that would.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from kubette.cluster.wiring.kubeconfig import IN_CLUSTER_VARIABLES
from kubette.testing.guard.clients import redirect_clients
from kubette.testing.guard.connections import guard_connections
from kubette.testing.guard.servers import RealServers, Target
from kubette.testing.guard.subprocesses import guard_subprocesses

_HELM_SETTINGS = ("APISERVER", "ASGROUPS", "ASUSER", "CAFILE", "CONTEXT", "TLS_SERVER_NAME", "TOKEN")
_OTHER_CLUSTER_VARIABLES = (*IN_CLUSTER_VARIABLES, "KUBERNETES_MASTER", *(f"HELM_KUBE{end}" for end in _HELM_SETTINGS))
_targets: list[Target | None] = []  # the last one applies
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def guarded(target: Target | None) -> Iterator[None]:
    """For the whole process. It may be nested, and None lifts the guard for the length of the block."""
    _targets.append(target)
    try:
        _apply_last()
        yield
    finally:
        _targets.pop()
        _apply_last()


def _apply_last() -> None:
    _undo.close()  # the user's own environment says which servers are real
    if not _targets or (target := _targets[-1]) is None:
        return
    real, usual_kubeconfig = RealServers(), os.environ.get("KUBECONFIG", "~/.kube/config")
    variables = {"KUBECONFIG": str(target.kubeconfig), **dict.fromkeys(_OTHER_CLUSTER_VARIABLES)}
    if (unproxied := os.environ.get("no_proxy") or os.environ.get("NO_PROXY")) != "*":
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, (unproxied, "127.0.0.1"))))
    for name, value in variables.items():
        _undo.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)
    guard_connections(real, _undo)
    guard_subprocesses(real, target, _undo)
    redirect_clients(target, usual_kubeconfig, _undo)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
