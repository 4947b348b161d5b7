import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.no_route import unavailable

MODULE = """
import socket, pytest
pytestmark = pytest.mark.no_route

def test_passes():
    with socket.create_server(("127.0.0.1", 80)) as server:
        socket.create_connection(server.getsockname()).close()

def test_fails():
    assert "inner" == "failure"

def test_skips():
    pytest.skip("inner reason")

def test_lacks_a_fixture(absent):
    pass
"""


@pytest.mark.parametrize(
    ("has_unshare", "ci", "summary"),
    [(True, "", "2 failed, 1 passed, 1 skipped"), (False, "", "4 skipped"), (False, "1", "4 failed")],
)
def test_outcomes_come_back_from_the_namespace_and_ci_allows_no_skip(tmp_path, has_unshare, ci, summary):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tests.support.no_route"]')
    (tmp_path / "test_inner.py").write_text(MODULE)
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": ci}
    env["PATH"] = os.environ["PATH"] if has_unshare else str(tmp_path)
    command = [sys.executable, "-m", "pytest", "-q", "-rs"]
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    if has_unshare and "cannot make a network namespace" in output:
        unavailable(output)
    assert summary in output.splitlines()[-1], output
    assert ("inner reason" if has_unshare else "cannot make a network namespace") in output
