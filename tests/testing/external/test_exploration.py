"""`kubette explore` as a real process, on an operator that is written in bash."""

import contextlib
import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.command import run_kubette
from tools import binaries

OPERATOR = Path(__file__).with_name("operator.sh")
QUICK = ["--quiet-for", "0.4", "--patience", "0.5"]


@pytest.fixture
def explore(tmp_path):
    for size in ("small", "large"):
        order = {"name": "order", "labels": {"order": "yes"}}
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": order, "data": {"size": size}}
        (tmp_path / f"{size}.json").write_text(json.dumps(manifest))

    def run(*arguments):
        env = {"KUBECTL": binaries.path("kubectl"), "HOME": str(tmp_path)}
        return run_kubette("explore", *arguments, cwd=tmp_path, env=env)

    return run


def test_a_sound_operator_passes_every_case(explore):
    steps = ["--step", "apply:small.json", "--step", "apply:large.json"]
    result = explore("--quiet-for", "0.4", *steps, "--", "bash", OPERATOR, "sound")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "7 cases passed and 0 failed, for 2 writes." in result.stdout
    assert "Cases: 7 of 7" in result.stderr


def test_a_crash_between_two_writes_is_found_and_can_be_repeated(explore):
    result = explore(*QUICK, "--jobs", "1", "--step", "apply:small.json", "--", "bash", OPERATOR, "crash")
    assert result.returncode == 1, result.stdout + result.stderr
    assert "FAILED kill:create:secrets:1" in result.stdout
    assert "Secret default/<generated>: there are 2, but there is one with no fault" in result.stdout
    assert "starts again" in result.stdout
    [repeat] = [shlex.split(line) for line in result.stdout.splitlines() if line.startswith("  kubette explore")]
    again = explore(*repeat[2:])
    assert again.returncode == 1
    assert "0 cases passed and 1 failed" in again.stdout


@pytest.mark.parametrize(
    ("variant", "case", "difference"),
    [
        ("missed-event", "merge:1", "Secret default/order: there is none, but there is one with no fault"),
        ("stale-cache", "stale-cache:create:secrets:1", "Secret default/<generated>: there are 2"),
    ],
)
def test_the_other_classic_bugs_are_found(explore, variant, case, difference):
    steps = ["--step", "apply:small.json", "--step", "apply:large.json"]
    result = explore(*QUICK, *steps, "--case", case, "--", "bash", OPERATOR, variant)
    assert result.returncode == 1, result.stdout + result.stderr
    assert f"FAILED {case}" in result.stdout
    assert difference in result.stdout


def test_a_kopf_operator_as_a_subprocess(explore):
    example = Path(__file__).parents[3] / "examples/operator"
    steps = ["-f", example / "crd.yaml", "--step", f"apply:{example}/running.yaml", "--patience", "0.5"]
    kopf = [sys.executable, "-m", "kopf", "run", "--standalone", "-A", example / "bugs/crash_between_writes.py"]
    result = explore(*steps, "--case", "kill:create:pods:1", "--", *kopf)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "Pod default/<generated>: there are 2, but there is one with no fault" in result.stdout


def test_a_program_that_never_rests_is_a_finding(explore):
    result = explore("--timeout", "3", "--step", "apply:small.json", "--", "bash", OPERATOR, "looping")
    assert result.returncode == 1
    assert "FAILED with no fault" in result.stdout
    assert "it never rests" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--step", "patch:small.json", "--", "true"], "expected apply:FILE or delete:FILE"),
        (["--step", "apply:absent.json", "--", "true"], "absent.json"),
        (["--step", "apply:small.json", "--case", "kill", "--", "true"], "cannot read --case 'kill'"),
        (["--step", "apply:small.json", "--case", "merge:1", "--", "true"], "needs a step after step 1"),
        (["--step", "apply:small.json", "--", "no-such-program"], "cannot run no-such-program"),
        (["--step", "apply:small.json", "--", "sh", "-c", "echo no config; exit 3"], "code 3, with no fault injected"),
        (["--step", "apply:small.json", "--timeout", "0.3", "--", "sleep", "60"], "asked for no resource"),
        ([*QUICK, "--step", "delete:small.json", "--", "bash", OPERATOR, "sound"], '"order" not found'),
        ([*QUICK, "--step", "apply:small.json", "--", "bash", OPERATOR, "idle"], "wrote nothing in these steps"),
    ],
)
def test_bad_input_is_not_a_finding(explore, arguments, message):
    result = explore(*arguments)
    assert result.returncode == 2, result.stdout + result.stderr
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_child_that_left_the_process_group_is_killed_too(explore, tmp_path):
    daemon = "subprocess.Popen(['sleep', '600'], start_new_session=True)"
    program = f"import pathlib, subprocess; pathlib.Path('pid').write_text(str({daemon}.pid))"
    assert explore("--step", "apply:small.json", "--", sys.executable, "-c", program).returncode == 2
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
