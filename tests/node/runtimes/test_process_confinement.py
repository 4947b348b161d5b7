"""A process pod changes only its own files, and signals only its own processes. All that is at stake is a decoy."""

import os
import subprocess
import sys

import pytest

from kubette.api.errors import InputError
from kubette.api.pods import is_finished
from kubette.node.runtimes.helper import landlock, linux
from tests.node.support import container, once, output_of, pod, shell, state, status
from tests.support import no_route

SCRATCH = [{"name": "v", "emptyDir": {}}]


@pytest.fixture
def decoy(tmp_path):
    (file := tmp_path / "home/key").parent.mkdir()
    file.write_text("mine")
    return file


def at(path):
    return {"volumeMounts": [{"name": "v", "mountPath": str(path)}], "pod_volumes": SCRATCH}


async def test_a_pod_cannot_change_the_users_files(either, decoy):
    attempts = ["echo x > key", "echo x >> key", "truncate -s0 key", "rm key", "mv key moved", "touch new", "mkdir new"]
    attempts += ["chmod 777 key", "chmod -R 777 .", "touch -c key", f"chown {os.getuid()} key"]
    attempts += ["ln -s $PWD/key ~/link; chmod 777 ~/link", "chmod 777 /proc/self/fd/3 3< key"]
    before = decoy.stat()
    script = f"cd {decoy.parent}; cat key; " + "; ".join(f"({each}) 2>/dev/null && echo '{each}'" for each in attempts)
    assert await either.logs(await either.finish(once(script))) == "mine"
    assert [(each.name, each.read_text()) for each in decoy.parent.iterdir()] == [("key", "mine")]
    assert decoy.stat().st_ctime_ns == before.st_ctime_ns


async def test_emptying_a_volume_spares_the_machines_folder_of_that_name(either, decoy):
    """Even if the user has let pods write there, the pod means its volume."""
    for name, writable in (("plain", []), ("same", [decoy.parent])):
        await either.start(runtime="process", writable=writable)
        await either.finish(once(f"rm -rf {decoy.parent}/*", name, **at(decoy.parent)))
    await either.finish(once(f"rm -rf {decoy.parent.parent}/*", "above", **at(decoy.parent.parent)))
    assert decoy.read_text() == "mine"


async def test_a_pod_writes_to_its_volumes_home_temporary_folder_and_writable_folders(either, decoy):
    await either.start(runtime="process", writable=[decoy.parent])
    script = f'set -e; touch "$KUBETTE_ROOT/v/f" ~/f; mktemp; echo > /dev/null; echo new > {decoy}'
    script += f"; chmod 600 {decoy} ~/f; chmod -R g+w v/"
    script += f"; ln -s / ~/link; touch -h ~/link; touch -c /dev/stdout; cp -a {decoy} v/copy"
    done = await either.finish(once(script, **at("/v")))
    assert (state(done), decoy.read_text()) == ("Completed", "new\n")


async def test_a_pod_signals_only_its_own_processes(either):
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as users:
        script = f"sleep 600 & kill $! && echo own; kill {users.pid} 2>/dev/null || echo refused"
        assert await either.logs(await either.finish(once(script))) == "own\nrefused\n"
        users.communicate(b"\n")
    assert users.returncode == 0


SIGNALLER = """
import os, runpy, signal, subprocess, sys, types
linux = types.SimpleNamespace(**runpy.run_path(sys.argv[2]))
def attempt(send, *arguments):
    try:
        send(*arguments)
    except OSError as error:
        print(os.strerror(error.errno))
users, own = int(sys.argv[1]), [subprocess.Popen(["sleep", "600"], process_group=0) for _ in range(3)]
for by_pid, by_group, by_pidfd in ([users] * 3, [each.pid for each in own]):
    attempt(os.kill, by_pid, signal.SIGTERM)
    attempt(os.killpg, by_group, signal.SIGTERM)
    attempt(linux.pidfd_send_signal, linux.pidfd_open(by_pidfd), signal.SIGTERM)
print([each.wait() for each in own])
"""


async def test_signals_are_confined_by_an_older_landlock_too(linked, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: landlock.USABLE_VERSION)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as users:
        main = container(command=[sys.executable, "-S", "-c", SIGNALLER, str(users.pid), linux.__file__])
        done = await linked.finish(pod("p", main, restartPolicy="Never"))
    assert await linked.logs(done) == "Operation not permitted\n" * 3 + "[-15, -15, -15]\n"
    assert users.returncode == 0


async def test_the_command_is_process_1_and_exec_sees_it(real):
    server = await real.run(pod("p", container(command=["sleep", "600"]), shell("exec tail -f /dev/null", "other")))
    await real.until(server, lambda p: state(p, "other") == "running")
    assert (await output_of(await real.exec(server, "sh", "-c", "exec cat /proc/[0-9]*/comm")))[0] == "sleep\ncat\n"


async def test_exec_signals_the_containers_command(either):
    script = "trap 'exit 4' USR1; echo $$ > ~/pid; echo up; sleep 600 & wait"
    await either.printed(server := await either.run(once(script)), "up")
    await output_of(await either.exec(server, "sh", "-c", "kill -USR1 $(cat ~/pid)"))
    assert status(await either.until(server, is_finished))["state"]["terminated"]["exitCode"] == 4


@pytest.mark.parametrize("version", [0, 1])
async def test_with_no_full_confinement_only_named_images_run(linked, monkeypatch, version):
    monkeypatch.setattr(landlock, "version", lambda: version)
    await linked.start(runtime="process", images={"mine": ["echo", "ran"]})
    held = await linked.run(once("echo stock", image="stock:1"))
    assert state(held) == "CreateContainerError"
    assert "could harm your files" in status(held)["state"]["waiting"]["message"]
    named = await linked.finish(pod("named", container(image="mine:2"), restartPolicy="Never"))
    assert await linked.logs(named) == "ran\n"
    assert len(await linked.events("NotConfined")) == 1


@pytest.mark.parametrize(("writable", "complaint"), [("/tmp", "a list"), (["/"], "name the"), (["/no/such"], "not a")])
async def test_a_bad_writable_folder_is_refused(rig, writable, complaint):
    with pytest.raises(InputError, match=complaint):
        await rig.start(runtime="process", writable=writable)


@pytest.mark.no_route
async def test_a_mount_that_does_not_reach_containers_holds_the_pod(real, tmp_path):
    """Else the pod would write to the empty folder below the mount."""
    (folder := real.agent._containers.real.folders.node("n") / "disk").mkdir(parents=True)
    no_route.mount(tmp_path, folder, flags=4096)  # MS_BIND; this namespace's mounts are private
    volumes = [{"name": "v", "hostPath": {"path": "/disk"}}]
    held = await real.run(once("true", volumeMounts=[{"name": "v", "mountPath": "/v"}], pod_volumes=volumes))
    linux.unmount(str(folder))
    assert "--make-rshared" in status(held)["state"]["waiting"]["message"]
