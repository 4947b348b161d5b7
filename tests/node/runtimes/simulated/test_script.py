import asyncio
from pathlib import Path

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.pods import is_ready
from kubette.api.streams import StreamOptions
from kubette.node.runtimes.cri import image_matches
from tests.node.support import container, output_of, pod, state, status

FIXTURES = Path(__file__).parents[2] / "fixtures"


def scripted(text, *containers, **spec):
    return pod("p", *containers, annotations={"kubette.dev/script": text}, **spec)


@pytest.mark.parametrize(
    "way", ["call", "file", "seconds: 90, logs: done", '{"seconds": 90, "logs": "done"}', "- seconds: 90\n- logs: done"]
)
async def test_one_vocabulary_in_all_three_places(rig, way):
    if way == "call":
        rig.script(image="app:*", seconds=90, logs="done")
    elif way == "file":
        await rig.start(rules_file=FIXTURES / "rules-v1.yaml")
    job = await rig.run(pod(restartPolicy="Never") if way in ("call", "file") else scripted(way, restartPolicy="Never"))
    assert (await rig.after(89, job))["status"]["phase"] == "Running"
    assert (await rig.after(1, job))["status"]["phase"] == "Succeeded"
    assert await rig.logs(job) == "done"


@pytest.mark.parametrize(
    ("pattern", "image", "matches"),
    [
        ("etl", "etl:3", True),
        ("etl:*", "etl", True),
        ("etl", "etl-2", False),
        ("*/etl", "host:5000/etl@sha256:0", True),
    ],
)
def test_image_patterns(pattern, image, matches):
    assert image_matches(pattern, image) is matches


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"secs": 1}, "no keyword 'secs'"),
        ({"seconds": -1}, "seconds is wrong"),
        ({"seconds": float("nan")}, "seconds is wrong"),
        ({"exit_code": []}, "exit_code is wrong"),
        ({"cpu": "lots"}, "cpu must be a quantity"),
        ({"image": 3}, "image must be a name"),
    ],
)
async def test_a_bad_script_is_refused(rig, keywords, complaint):
    with pytest.raises(InputError, match=complaint):
        rig.script(**keywords)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("- seconds: 1", "holds `version: 1`"),
        ("{version: 2, rules: []}", "not 2"),
        ("{version: 1, rules: [{a: 1}]}", ":1: rule 1"),
    ],
)
async def test_a_bad_rules_file_is_refused(rig, tmp_path, text, complaint):
    (tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        await rig.start(rules_file=tmp_path / "rules.yaml")


async def test_a_bad_annotation_holds_the_container_until_it_is_mended(rig, plane):
    held = await rig.run(scripted("secs: 1"))
    assert state(held) == "CreateContainerConfigError"
    assert "no keyword 'secs'" in status(held)["state"]["waiting"]["message"]
    await plane.patch(held, {"metadata": {"annotations": {"kubette.dev/script": None}}})
    assert is_ready(await rig.after(0, held))


async def test_exit_codes_go_by_attempt(rig):
    server = await rig.after(600, await rig.run(scripted("exit_code: [1, 2, 0]")))
    assert (state(server), status(server)["restartCount"]) == ("running", 2)
    assert status(server)["lastState"]["terminated"]["exitCode"] == 2


async def test_a_jobs_attempts_are_counted_across_its_pods(rig):
    rig.script(exit_code=[1, 0], seconds=0)
    phases = []
    for name in "ab":
        attempt = pod(name, restartPolicy="Never")
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1", "controller": True}
        attempt["metadata"]["ownerReferences"] = [owner]
        phases.append((await rig.run(attempt))["status"]["phase"])
    assert phases == ["Failed", "Succeeded"]


@pytest.mark.parametrize("text", ["oom: true", "memory: 2Gi"])
async def test_out_of_memory(rig, text):
    limited = container(resources={"limits": {"memory": "1Gi"}})
    killed = await rig.after(1, await rig.run(scripted(text, limited, restartPolicy="Never")))
    assert (state(killed), status(killed)["state"]["terminated"]["exitCode"]) == ("OOMKilled", 137)


async def test_a_pull_failure_backs_off_until_the_script_changes(rig):
    rig.script(pull_error=True)
    held = await rig.run(pod())
    assert state(held) == "ErrImagePull"
    assert state(await rig.after(1, held)) == "ImagePullBackOff"
    with pytest.raises(ApiError, match="is waiting to start: trying and failing to pull image"):
        await rig.logs(held)
    rig.script(pull_error=False)
    assert is_ready(await rig.after(0, held))


async def test_delays(rig):
    slow = await rig.run(scripted("start_delay: 5, ready_delay: 3"))
    assert state(await rig.after(4, slow)) == "ContainerCreating"
    assert not is_ready(await rig.after(3, slow))
    assert is_ready(await rig.after(1, slow))


async def test_a_script_reaches_a_running_pod(rig):
    server = await rig.run(pod())
    for ready in (False, True):
        rig.script(pod="p", ready=ready)
        assert is_ready(await rig.after(0, server)) is ready


async def test_log_options(rig):
    server = await rig.run(scripted("logs: [one, two, three]"))
    assert await rig.logs(server, tail_lines=2) == "two\nthree\n"
    assert await rig.logs(server, tail_lines=1, timestamps=True) == "2026-01-01T00:00:00.000000000Z three\n"
    assert await rig.logs(server, limit_bytes=5) == "one\nt"
    await rig.advance(10)
    assert await rig.logs(server, since_seconds=5) == ""
    with pytest.raises(ApiError, match='previous terminated container "main" in pod "p" not found'):
        await rig.logs(server, previous=True)


async def test_following_ends_with_the_container(rig):
    job = await rig.run(scripted("seconds: 5, logs: done", restartPolicy="Never"))
    following = asyncio.create_task(rig.logs(job, follow=True))
    await rig.advance(4)
    assert not following.done()
    await rig.advance(1)
    assert await following == "done"


async def test_exec_replies_and_no_connections(rig):
    rig.script(exec={"cat *": "hello", "false": {"exit_code": 7, "stderr": "no"}})
    server = await rig.run(pod())

    async def run(*command):
        return await output_of(await rig.streams.exec(server, "main", command, StreamOptions()))

    assert await run("cat", "/etc/motd") == ("hello", "", 0)
    assert await run("false") == ("", "no", 7)
    assert (await run("ls"))[2] == 127
    with pytest.raises(ApiError, match="is simulated"):
        await rig.streams.connect(server, 80)
