"""pytest as a user runs it: in a folder and a home of its own, with none of this project's settings."""

import os
import subprocess
import sys


def run_pytest(folder, *flags, **env):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-p", "no:cacheprovider", *flags]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "KUBECONFIG"))}
    env = inherited | {"HOME": str(folder), **env}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=150)
