"""What a container runs, with which files, and how it ends."""

from pathlib import Path

import pytest

from kubette.api.pods import is_finished, is_ready
from kubette.api.streams import StreamOptions
from tests.node.images.support import entry, tar_of
from tests.node.runtimes.container.support import IDLE, box, job, mounts, scratch
from tests.node.support import fetch, output_of, pod, state, status
from tests.support.containers import add_image, program_layer


async def test_the_images_entry_point_variables_and_folder_are_defaults(node):
    show = ["sh", "-c", 'echo "$0 $A $B $PWD $HOME $$"']
    image = add_image("defaults:1", Entrypoint=show, Cmd=["cmd"], Env=["A=a", "B=b"], WorkingDir="/www", User="app")
    own = box(None, "own", image, args=["arg"], env=[{"name": "B", "value": "mine"}], workingDir="/not/there")
    replaced = box(None, "replaced", image, command=["echo"])
    assert await node.lines(box(image=image), own, replaced) == ["cmd a b /www /home/app 1"]
    assert await node.logs(node.last, "own") == "arg a mine /not/there /home/app 1\n"
    assert await node.logs(node.last, "replaced") == "\n"


async def test_layers_stack_and_programs_find_their_libraries(node):
    upper = tar_of(entry("www/.wh.index.html"), entry("www/new", b"x"))
    image = add_image("layers:1", program_layer("bash"), upper)
    assert await node.lines(box("bash -c 'echo /www/*'", image=image)) == ["/www/new"]


async def test_what_cannot_start_says_why(node):
    missing, folder = box(None, "missing", command=["/no/such"]), box(None, "folder", command=["/www"])
    ended = await node.finish(job(missing, folder, box(None, "unknown", command=["nope"])))
    for name, why in {
        "missing": "no such file",
        "folder": "permission denied",
        "unknown": "not found in $PATH",
    }.items():
        details = status(ended, name)["state"]["terminated"]
        assert (details["reason"], details["exitCode"], why in details["message"]) == ("StartError", 128, True)
    stranger = await node.run(job(box("true", image=add_image("stranger:1", User="nemo")), name="q"))
    stranger = await node.until(stranger, lambda p: state(p) == "CreateContainerError")
    assert 'has no user "nemo"' in status(stranger)["state"]["waiting"]["message"]


async def test_a_program_for_another_processor_starts_and_fails(node):
    image = add_image("foreign:1", tar_of(entry("app", b"\x7fELF", mode=0o755)), Cmd=["/app"])
    ended = await node.finish(job(box(image=image)))
    assert (state(ended), await node.logs(ended)) == ("Error", "exec /app: exec format error\n")


async def test_a_pod_has_its_own_name_and_hosts(node):
    aliases = [{"ip": "10.9.8.7", "hostnames": ["db"]}]
    name, file, address, alias = await node.lines(
        box("hostname; cat /etc/hostname; hostname -i; grep db /etc/hosts"), hostname="web", hostAliases=aliases
    )
    assert (name, file, address, alias) == ("web", "web", node.last["status"]["podIP"], "10.9.8.7\tdb")


async def test_the_images_stop_signal_follows_the_hook_and_the_message_is_kept(node, plane):
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo hooked > /tmp/note"]}}}
    script = "trap 'cat /tmp/note > /dev/termination-log; exit 10' USR1; echo up; sleep 600 & wait"
    image = add_image("signalled:1", StopSignal="SIGUSR1", User="app")
    server = await node.serving(box(script, image=image, lifecycle=hook))
    await plane.patch(server, {"metadata": {"finalizers": ["example.com/keep"]}})
    await plane.delete(server)
    ended = status(await node.until(server, is_finished))["state"]["terminated"]
    assert (ended["exitCode"], ended["message"]) == (10, "hooked\n")


async def test_a_restart_has_a_fresh_root_and_the_same_volumes(node):
    script = f"if [ ! -e /v/mark ]; then touch /v/mark /mark; rm -r /www; exit 3; fi; {IDLE}"
    server = await node.run(pod("p", box(script, volumeMounts=mounts(v="/v")), volumes=[scratch("v")]))
    await node.until(server, lambda p: status(p)["restartCount"] == 1 and state(p) == "running")
    assert await node.sh(server, "test ! -e /mark; cat /www/index.html") == ["hello"]


async def test_a_sidecar_is_probed_and_reached_on_localhost(node):
    probes = {"startupProbe": {"httpGet": {"port": 80}, "periodSeconds": 1, "failureThreshold": 60}}
    web = box("trap exit TERM; httpd -h /www; sleep 600 & wait", "web", restartPolicy="Always", **probes)
    server = await node.until(await node.run(job(box(IDLE), initContainers=[web])), is_ready)
    assert await node.sh(server, "wget -qO- 127.0.0.1") == ["hello"]
    assert await fetch(await node.streams.connect(server, 80)) == "hello\n"


@pytest.mark.parametrize("shared", [False, True])
async def test_processes_are_private_unless_shared_and_end_with_their_container(node, shared):
    other = box("setsid tail -f /dev/null & read line", "other", stdin=True)
    server = await node.serving(other, box(IDLE), shareProcessNamespace=shared)
    if shared:
        assert await node.sh(server, "until pidof tail > /dev/null; do :; done; cat /proc/1/comm") == ["pause"]
    else:
        assert await node.sh(server, "ps -o args | grep -c 'setsi[d]' || true; cat /proc/1/comm") == ["0", "sh"]
    attached = await node.streams.attach(server, "other", StreamOptions(stdin=True))
    await attached.write(b"\n")
    await output_of(attached)
    await node.sh(server, "while pidof tail; do :; done")


async def test_an_ephemeral_container_sees_its_targets_processes_and_files(node, plane):
    server = await node.serving(box("echo secret > /mark; echo up; exec tail -f /dev/null"))
    debug = box("cat /proc/1/root/mark; test ! -e /mark", "debug", targetContainerName="main")
    server = await plane.current(server)
    spec = {**server["spec"], "ephemeralContainers": [debug]}
    await plane.client.update(plane.resource_of(server), {**server, "spec": spec}, subresource="ephemeralcontainers")
    await node.until(server, lambda p: "ephemeralContainerStatuses" in p["status"] and state(p, "debug") == "Completed")
    assert await node.logs(server, "debug") == "secret\n"
    await node.sh(server, "true")


async def test_exec_has_the_containers_user_and_a_terminal_of_its_own(node):
    server = await node.serving(box(IDLE, securityContext={"runAsUser": 1234}))
    script = "read line; id -u; tty; stty size > /dev/stdout; exit 5"
    session = await node.exec(server, "sh", "-c", script, stdin=True, tty=True)
    await session.resize(97, 31)
    await session.write(b"\n")
    output, _, code = await output_of(session)
    assert (output.split(), code) == (["1234", "/dev/pts/0", "31", "97"], 5)


async def test_memory_beyond_the_limit_is_oom_killed_and_files_do_not_count(node):
    limited = {"resources": {"limits": {"memory": "24Mi"}}}
    greedy = box("dd if=/dev/zero bs=100M count=1 | sleep 600", **limited)
    modest = box("dd if=/dev/zero of=/file bs=1M count=40", "modest", **limited)
    ended = await node.finish(job(greedy, modest))
    assert (state(ended), status(ended)["state"]["terminated"]["exitCode"]) == ("OOMKilled", 137)
    assert state(ended, "modest") == "Completed"


async def test_a_delegated_cgroup_holds_the_limit_shows_it_and_goes_with_its_container(node, plane):
    if not (cgroup := node.agent._containers.real._service.helper.cgroup):
        pytest.skip("needs a delegated cgroup v2: run pytest under `systemd-run --user --scope -p Delegate=yes`")
    server = await node.serving(box(IDLE, resources={"limits": {"memory": "32Mi"}}))
    script = "cat /proc/self/cgroup /sys/fs/cgroup/memory.max; ! echo max > /sys/fs/cgroup/memory.max"
    assert await node.sh(server, script) == ["0::/", str(32 << 20)]
    await output_of(await node.exec(server, "dd", "if=/dev/zero", "of=/dev/shm/file", "bs=1M", "count=60"))
    assert state(await node.until(server, is_finished)) == "OOMKilled"
    assert not [each for each in Path(cgroup).iterdir() if each.is_dir()]
    await node.stop()
    assert not Path(cgroup).exists()
