import asyncio
import math
import random

import pytest

from kubette.api.pods import is_ready
from kubette.node.runtimes.simulated.commands import read_command
from tests.node.support import container, once, pod, state, status
from tests.support.served import served

FOREVER = math.inf


def summary(words, **options):
    outcome = read_command(words, {"WHO": "you", "N": "7"}, **options)
    return outcome.seconds, outcome.exit_code, "".join(text for _, text in outcome.output)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("sleep 600", (600, 0, "")),
        ("sleep 1m 0.5; /bin/sleep $N", (67.5, 0, "")),
        ("exec sleep infinity", (FOREVER, 0, "")),
        ("tail -f /dev/null", (FOREVER, 0, "")),
        ("while true; do date; sleep 1; done", (FOREVER, 0, "")),
        ("echo up && while :\ndo\n  echo tick\ndone", (FOREVER, 0, "up\ntick\n")),
        ("trap 'exit 0' TERM; sleep 3600 & wait", (3600, 0, "")),
        ("trap exit TERM; while :; do sleep 3600 & wait; done", (FOREVER, 0, "")),
        ("./prepare --all > /tmp/log && sleep infinity", (FOREVER, 0, "")),
        ("false", (0, 1, "")),
        ("false; true", (0, 0, "")),
        ("set -eu; false; echo never", (0, 1, "")),
        ("false && echo a || echo b >&2", (0, 0, "b\n")),
        ("echo 'a;  b' \"$WHO\" \\$x # comment\nexit 259; echo never", (0, 3, "a;  b you $x\n")),
        ("echo -n a; echo b > /file; echo c | wc; echo $(date) $UNSET", (0, 0, "a")),
        ("./migrate; exit 2", (0, 2, "")),
        # Nothing is concluded from what depends on a program that is not understood.
        ("wget web || exit 1", (0, 0, "")),
        ("grep -q bad log && exit 1", (0, 0, "")),
        ("echo a; if [ -e x ]; then\n exit 1\nfi", (0, 0, "a\n")),
        ("while true; do nc -z db 5432 && break; sleep 1; done", (0, 0, "")),
        ("cat <<EOF\nexit 1\nEOF", (0, 0, "")),
        ("fail() {\n exit 1\n}", (0, 0, "")),
        ("N=1; sleep $N", (0, 0, "")),
        ("echo 'unclosed; exit 1", (0, 0, "")),
    ],
)
def test_a_shell_script_is_read(script, expected):
    assert summary(["sh", "-c", script]) == expected


@pytest.mark.parametrize(
    "shell", ["/bin/bash -cx", "sh -e -c", "bash -euo pipefail -c", "/bin/sh -c --", "busybox sh -c", "env bash -lc"]
)
def test_shells_and_their_options(shell):
    assert summary([*shell.split(), "echo a; exit 4"]) == (0, 4, "a\n")


def test_a_server_stays_in_a_program_that_is_not_understood():
    assert summary(["sh", "-c", "echo a; nginx; exit 1"], is_server=True) == (FOREVER, 0, "a\n")
    assert summary([], is_server=True) == summary(["sh", "run.sh"], is_server=True) == (FOREVER, 0, "")


def test_any_text_gives_an_outcome():
    words = "sleep echo exit exec while true do done false 1 1e9 inf ² $ $( ) ' \" \\ ` ; && || & | > << { # = -e"
    pieces = words.split()
    rng = random.Random(18)
    for _ in range(3000):
        script = "".join(rng.choice(pieces) + rng.choice(["", " ", " ", "\n"]) for _ in range(rng.randrange(12)))
        seconds, code, _ = summary(["sh", "-c", script])
        assert seconds >= 0 and 0 <= code < 256, script


async def test_a_pod_sleeps_and_prints_on_the_clusters_clock(rig):
    job = await rig.run(once("echo begun; sleep 600; echo ended; exit 3"))
    following = asyncio.create_task(rig.logs(job, follow=True))
    assert state(await rig.after(599, job)) == "running"
    assert await rig.logs(job) == "begun\n"
    assert status(await rig.after(1, job))["state"]["terminated"]["exitCode"] == 3
    assert await rig.logs(job) == await following == "begun\nended\n"


async def test_a_server_whose_command_ends_is_restarted_even_by_a_later_agent(rig):
    server = await rig.run(pod("p", container(args=["sleep", "60"])))
    await rig.start()
    assert status(await rig.after(60, server))["restartCount"] == 1


async def test_a_script_goes_over_the_command(rig):
    rig.script(seconds=5)
    job = await rig.run(once("sleep 600; false"))
    assert state(await rig.after(5, job)) == "Completed"


async def test_a_probe_that_plainly_fails(rig):
    assert not is_ready(await rig.run(pod("p", container(readinessProbe={"exec": {"command": ["false"]}}))))


def test_kubectl_run_shows_what_its_command_prints_and_its_exit_code():
    with served(nodes=1) as cluster:
        flags = "-i", "--rm", "--quiet", "--restart=Never", "--image=busybox"
        done = cluster.kubectl.run("run", "p", *flags, "--", "sh", "-c", "echo hello; exit 3")
    assert (done.stdout, done.returncode) == ("hello\n", 3)
