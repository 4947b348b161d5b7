"""The other tests here run as whoever runs pytest. Root runs them again as an ordinary user."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.users import as_user

HERE = Path(__file__).parent
FILES = [HERE / f"test_{name}.py" for name in ("commands", "lifecycle", "security", "volumes", "working_copy", "store")]
FILES.append(HERE.parent / "test_process_confinement.py")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("subordinate_ids", [True, False], ids=["subordinate ids", "one id"])
def test_an_unprivileged_user(image_store, pytestconfig, subordinate_ids):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        command = [*as_user(subordinate_ids=subordinate_ids), sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short"]
        command += ["-p", "no:cacheprovider", f"--basetemp={folder}/base", *FILES[: None if subordinate_ids else -1]]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        env |= {"HOME": folder, "HYPOTHESIS_STORAGE_DIRECTORY": folder}
        result = subprocess.run(command, cwd=pytestconfig.rootpath, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert ("only one id" in result.stdout) is not subordinate_ids
