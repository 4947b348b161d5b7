"""The `kubette` command as a real process."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import kubectl_for

KUBETTE = [sys.executable, "-m", "kubette"]


def run_kubette(*arguments, env=None, **options):
    command = [*KUBETTE, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120, **options)


def kubeconfig_in(export_line):
    assert export_line.startswith("export KUBECONFIG="), export_line
    return Path(shlex.split(export_line)[1].removeprefix("KUBECONFIG="))


@contextmanager
def kubette_up(*flags, **options):
    """The process once it is ready, with `.kubeconfig` and `.kubectl`."""
    process = subprocess.Popen([*KUBETTE, "up", *map(str, flags)], stdout=subprocess.PIPE, text=True, **options)
    try:
        process.kubeconfig = kubeconfig_in(process.stdout.readline())
        process.kubectl = kubectl_for(process.kubeconfig)
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.communicate(timeout=30)
        finally:
            process.kill()
