"""Real kubectl and helm, pointed at one kubeconfig and at nothing of the user's."""

import os
import subprocess
from pathlib import Path

from tools import binaries


class Program:
    def __init__(self, name, kubeconfig):
        home = Path(kubeconfig).parent
        self._path = binaries.path(name)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(kubeconfig)}

    def run(self, *arguments, stdin=None, timeout=90):
        command = [self._path, *map(str, arguments)]
        return subprocess.run(command, input=stdin or "", env=self.env, capture_output=True, text=True, timeout=timeout)

    def __call__(self, *arguments, **options):
        """Its output. It must succeed."""
        result = self.run(*arguments, **options)
        assert result.returncode == 0, f"{arguments}: {result.stdout}{result.stderr}"
        return result.stdout

    def start(self, *arguments, **options):
        """For a command that keeps running. The caller ends it."""
        command = [self._path, *map(str, arguments)]
        return subprocess.Popen(command, env=self.env, **{"stdout": subprocess.PIPE, "text": True, **options})


def kubectl_for(kubeconfig):
    return Program("kubectl", kubeconfig)


def helm_for(kubeconfig):
    return Program("helm", kubeconfig)
