import asyncio
import os
import resource
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.errors import ApiError, InputError
from kubette.api.pods import is_finished, is_ready
from kubette.api.streams import StreamOptions
from kubette.node.kubelet.environment import expand
from kubette.node.settings import NodeSettings, parse_images
from tests.node.support import container, core, once, output_of, pod, shell, state, status

IDLE = "echo up; exec sleep 600"


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)-$(B)", "1-$(B)"), ("$$(A)", "$(A)"), ("$$$(A)", "$1"), ("$A $(A", "$A $(A"), ("$(C)", "$(A)")],
)
def test_references(text, expanded):
    assert expand(text, {"A": "1", "C": "$(A)"}) == expanded


@given(st.text("$()A "))
def test_doubled_dollars_keep_any_text(text):
    assert expand(text.replace("$", "$$"), {"A": "1"}) == text


@pytest.mark.parametrize("mapping", ["python", "=python3", "python=", "python='open"])
def test_a_bad_image_mapping_is_refused(mapping):
    with pytest.raises(InputError, match="image mapping"):
        parse_images([mapping])


def test_a_setting_of_the_other_runtime_is_refused():
    with pytest.raises(InputError, match="needs real containers"):
        NodeSettings(cpu_policy="static")


async def test_the_environment_is_the_pods_and_not_the_machines(either, plane, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "1")
    await plane.create(core("ConfigMap", "c", data={"MODE": "fast"}))
    await plane.create(core("Secret", "s", stringData={"k": "`id`; $(MODE)"}))
    env = [
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        {"name": "APP", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}},
        {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1m"}}},
        {"name": "BOTH", "value": "$(C_MODE)/$(APP)"},
    ]
    sources = [{"configMapRef": {"name": "c"}, "prefix": "C_"}, {"secretRef": {"name": "absent", "optional": True}}]
    printer = container(command=["env"], args=["ARGUMENT=$(KEY)"], env=env, envFrom=sources)
    done = await either.finish(pod("p", printer, labels={"app": "a"}, restartPolicy="Never"))
    seen = dict(line.split("=", 1) for line in (await either.logs(done)).splitlines())
    own = {"C_MODE": "fast", "KEY": "`id`; $(MODE)", "APP": "a", "CPUS": "4000", "BOTH": "fast/a"}
    assert seen.items() >= (own | {"ARGUMENT": own["KEY"], "HOSTNAME": "p"}).items()
    assert seen.keys() - own.keys() <= {"ARGUMENT", "PATH", "HOME", "HOSTNAME", "KUBETTE_ROOT", "TMPDIR"}


async def test_an_image_needs_a_command(real):
    held = await real.run(pod("p", container(image="etl:2", args=["$(HOSTNAME)"]), restartPolicy="Never"))
    assert state(held) == "CreateContainerError"
    assert "--image 'etl:2=COMMAND'" in status(held)["state"]["waiting"]["message"]
    await real.start(runtime="process", images=parse_images(["etl:*=echo 'mapped $(HOSTNAME)'"]))
    assert await real.logs(await real.until(held, is_finished)) == "mapped $(HOSTNAME) p\n"


async def test_a_missing_program_is_a_start_error(either):
    failed = await either.finish(pod("p", container(command=["no-such-program"]), restartPolicy="Never"))
    ended = status(failed)["state"]["terminated"]
    assert (ended["reason"], ended["exitCode"]) == ("StartError", 128)
    assert '"no-such-program": executable file not found in $PATH' in ended["message"]


async def test_exit_code_message_and_previous_log(either):
    script = 'echo out; echo bye > "$KUBETTE_ROOT/dev/termination-log"; exit 3'
    crashing = await either.until(await either.run(pod("p", shell(script))), lambda p: state(p) == "CrashLoopBackOff")
    last = status(crashing)["lastState"]["terminated"]
    assert (last["exitCode"], last["message"]) == (3, "bye\n")
    assert await either.logs(crashing, previous=True) == "out\n"


async def test_sigterm_comes_first_and_sigkill_at_the_deadline(either, plane):
    """A container gets its whole grace period before it is killed (kubernetes#65084)."""
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo hooked > $HOME/note"]}}}
    script = "trap 'cat $HOME/note' TERM; echo up; while :; do sleep 600 & wait; done"
    stubborn = await either.run(pod("p", shell(script, lifecycle=hook), terminationGracePeriodSeconds=60))
    await either.printed(stubborn, "up")
    await plane.delete(stubborn)
    await either.printed(stubborn, "hooked")
    assert state(await either.after(59, stubborn)) == "running"
    await either.advance(1)
    await either.until(stubborn, lambda current: current is None)
    await either.settle()
    assert not list(either.agent._containers.real.folders.by_pod_uid())


async def test_nothing_outlives_its_container_or_the_agent(either):
    def sleepers():
        ours = {each.pid for each in psutil.Process().children(recursive=True)}
        return [each for each in psutil.process_iter(["cmdline"]) if each.pid in ours and "601" in str(each.info)]

    script = "(setsid sh -c 'echo > ~/up; exec sleep 601' &); until [ -e ~/up ]; do :; done; echo up"
    await either.finish(once(script, "short"))
    assert not sleepers()
    await either.printed(await either.run(pod("p", shell(f"{script}; exec sleep 601"))), "up")
    started, folder = sleepers(), either.agent._containers.real.folders.root
    await either.stop()
    assert len(started) == 2
    assert not any(process.is_running() for process in started)
    assert not folder.exists()


async def test_containers_get_sigterm_from_a_stopping_agent_and_start_again_under_the_next(real, tmp_path, monkeypatch):
    # So that a busy machine cannot use up the time.
    monkeypatch.setattr("kubette.node.kubelet.kuberuntime.manager.SHUTDOWN_SECONDS", 30)
    await real.start(runtime="process", state_dir=tmp_path)
    server = await real.run(pod("p", shell("trap 'sleep 0.05; echo bye; exit' TERM; echo up; sleep 600 & wait")))
    await real.printed(server, "up")
    await real.start(runtime="process", state_dir=tmp_path)
    again = await real.until(server, lambda p: status(p)["restartCount"] == 1 and is_ready(p))
    assert status(again)["lastState"]["terminated"]["reason"] == "Unknown"
    assert await real.logs(again, previous=True) == "up\nbye\n"


async def test_exec_with_much_input_and_an_exit_code(either):
    server = await either.run(pod("p", shell(IDLE)))
    session, text = (
        await either.exec(server, "sh", "-c", "cat; echo $HOSTNAME >&2; exit 7", stdin=True),
        "x" * 2_000_000,
    )

    async def feed():
        await session.write(text.encode())
        await session.close_stdin()

    assert (await asyncio.gather(output_of(session), feed()))[0] == (text, "p\n", 7)
    with pytest.raises(ApiError, match="executable file not found"):
        await either.exec(server, "no-such-program")


async def test_a_terminal_has_a_size_and_takes_ctrl_c(either):
    server = await either.run(pod("p", shell(IDLE)))
    script = "trap 'stty size; exit 9' INT; echo up; while :; do sleep 0.05; done"
    session = await either.exec(server, "sh", "-c", script, stdin=True, tty=True)
    await session.read()
    await session.resize(101, 37)
    await session.write(b"\x03")
    output, _, code = await output_of(session)
    assert ("37 101" in output, code) == (True, 9)


async def test_attach_reaches_the_containers_own_streams(real):
    reader = await real.run(once("tr a-z A-Z", stdin=True, stdinOnce=True))
    session = await real.streams.attach(reader, "main", StreamOptions(stdin=True))
    await session.write(b"shout\n")
    await session.close_stdin()
    assert await output_of(session) == ("SHOUT\n", "", 0)
    assert await real.logs(await real.until(reader, is_finished)) == "SHOUT\n"


async def test_exec_probes_gate_readiness_and_restart(real):
    def test(name):
        return {
            "exec": {"command": ["sh", "-c", f"test {name}"]},
            "periodSeconds": 1,
            "failureThreshold": 1,
            "timeoutSeconds": 20,
        }

    probes = {"readinessProbe": test("-e ready"), "livenessProbe": test("! -e dead")}
    probed = await real.run(pod("p", shell("trap exit TERM; sleep 600 & wait", **probes)))
    assert not is_ready(probed)
    await output_of(await real.exec(probed, "touch", "ready"))
    await real.until(probed, is_ready)
    await output_of(await real.exec(probed, "touch", "dead"))
    await real.until(probed, lambda p: status(p)["restartCount"] == 1)
    assert ("Unhealthy", "Liveness probe failed: command exited with 1") in await real.events()


async def test_usage_is_measured(real, monkeypatch):
    script = "import time; held = b'x' * (64 << 20); sum(range(5 * 10**6)); print('up', flush=True); time.sleep(600)"
    busy = await real.run(pod("p", container(command=[sys.executable, "-S", "-c", script])))
    await real.printed(busy, "up")
    monkeypatch.setattr("kubette.node.kubelet.kuberuntime.instance.SHORTEST_WINDOW", 0)
    usage = real.agent._containers.usage(busy, "main")
    assert 0 < usage.cpu <= os.cpu_count() * 10**9
    assert 64 << 20 < usage.memory < 128 << 20


async def test_a_lack_of_descriptors_ends_no_container_and_deletes_no_volume(either, monkeypatch):
    monkeypatch.setattr("kubette.node.kubelet.kuberuntime.manager.RESOLUTION_SECONDS", 0)
    monkeypatch.setattr("kubette.node.kubelet.kuberuntime.instance.SHORTEST_WINDOW", 0)
    await either.start(runtime="process")
    volume = {"volumeMounts": [{"name": "v", "mountPath": "/v"}], "pod_volumes": [{"name": "v", "emptyDir": {}}]}
    await either.printed(server := await either.run(once(f"echo kept > v/file; {IDLE}", **volume)), "up")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        for _ in range(10):  # the agent samples usage at every other turn of the loop
            await asyncio.sleep(0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert await output_of(await either.exec(server, "cat", "v/file")) == ("kept\n", "", 0)


async def test_a_killed_helper_takes_its_containers_along_and_pods_say_why_they_wait(either):
    await either.printed(server := await either.run(pod("p", shell(IDLE))), "up")
    command = next(each for each in psutil.Process().children(recursive=True) if each.name() in ("sh", "sleep"))
    either.agent._containers.real._service.helper._process.kill()
    held = await either.until(server, lambda p: state(p) == "CreateContainerError")
    assert "start kubette again" in status(held)["state"]["waiting"]["message"]
    assert psutil.wait_procs([command], timeout=30)[1] == []
