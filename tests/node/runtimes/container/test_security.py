"""A container's users and privileges, and that none of them reaches the machine."""

import os

import psutil

from kubette.node.runtimes.helper.linux import CAPABILITIES
from kubette.node.runtimes.launcher.container import DEFAULT_CAPABILITIES
from kubette.node.runtimes.launcher.ids import container_ids
from tests.node.images.support import entry, tar_of
from tests.node.runtimes.container.support import IDLE, box, job, mounts, scratch, status_field
from tests.node.support import state, status
from tests.support.containers import add_image, program_layer


def capabilities(text):
    return {name for bit, name in enumerate(CAPABILITIES) if int(text, 16) >> bit & 1}


async def test_a_containers_user_goes_over_its_pods_and_its_images(node):
    image, who = add_image("app:1", User="app"), "id -u; id -g"
    own = box(who, "own", image, securityContext={"runAsUser": 7, "runAsGroup": 8})
    assert await node.lines(box(who, image=image), own) == ["1234", "2345"]
    assert await node.logs(node.last, "own") == "7\n8\n"
    assert await node.lines(box(who, image=image), name="q", securityContext={"runAsUser": 65534}) == ["65534"] * 2


async def test_groups_come_from_the_image_and_the_pod(node, several_ids):
    context = {"runAsUser": 1234, "supplementalGroups": [5], "fsGroup": 6}
    (merged,) = await node.lines(box("id -G"), securityContext=context)
    (strict,) = await node.lines(
        box("id -G"), name="q", securityContext=context | {"supplementalGroupsPolicy": "Strict"}
    )
    assert (set(merged.split()), set(strict.split())) == ({"2345", "3456", "5", "6"}, {"2345", "5", "6"})


async def test_ids_past_the_range_work_unless_two_have_one_stand_in(node, several_ids):
    context = {"runAsUser": 1000660000, "runAsGroup": 100001, "fsGroup": 1000660002}
    main = box(IDLE, volumeMounts=mounts(v="/v"))
    server = await node.serving(main, securityContext=context, volumes=[scratch("v")])
    lines = await node.sh(server, "id -G; touch /v/f; stat -c %u:%g /v/f /etc /home/app")
    assert lines == ["100001 1000660002", "1000660000:1000660002", "0:0", "1234:2345"]
    held = await node.run(job(box("true"), name="q", securityContext={"runAsUser": 100000, "runAsGroup": 200000}))
    held = await node.until(held, lambda p: state(p) == "CreateContainerConfigError")
    assert "200000 is out of range" in status(held)["state"]["waiting"]["message"]


async def test_root_changes_user_or_an_event_names_the_package_that_would_let_it(node):
    ended = await node.finish(
        job(box("chown app /www; su app -c 'id -u > /dev/stdout; touch /www/f; ! touch /f 2>&-'"))
    )
    if container_ids().ids.several:
        assert (state(ended), await node.logs(ended)) == ("Completed", "1234\n")
        assert not await node.events("SingleUserID")
    else:
        await node.until(ended, lambda p: state(p) == "Error")
        await node.settle()
        assert "uidmap" in (await node.events("SingleUserID"))[0][1]


async def test_capabilities_are_the_usual_ones_until_changed(node):
    show = status_field("CapEff")
    changed = box(show, "changed", securityContext={"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}})
    user = box(show, "user", securityContext={"runAsUser": 1234})
    (usual,) = await node.lines(box(show), changed, user, box(show, "all", securityContext={"privileged": True}))
    assert capabilities(usual) == set(DEFAULT_CAPABILITIES)
    assert capabilities(await node.logs(node.last, "changed")) == {"NET_ADMIN"}
    assert capabilities(await node.logs(node.last, "user")) == set()
    assert capabilities(await node.logs(node.last, "all")) >= {"SYS_ADMIN", "SYS_PTRACE", "NET_ADMIN"}


async def test_a_setuid_program_works_unless_escalation_is_forbidden(node, several_ids):
    with open("/usr/bin/id", "rb") as file:
        setuid = tar_of(entry("setuid/id", file.read(), mode=0o4755))
    image = add_image("setuid:1", program_layer("/usr/bin/id"), setuid, User="app")
    strict = box("/setuid/id -u", "strict", image, securityContext={"allowPrivilegeEscalation": False})
    assert await node.lines(box("/setuid/id -u", image=image), strict) == ["0"]
    assert await node.logs(node.last, "strict") == "1234\n"


async def test_the_default_seccomp_profile_refuses_new_namespaces(node):
    script = f"{status_field('Seccomp_filters')}; unshare -U true 2>&1 || true"
    filtered = box(script, "filtered", securityContext={"seccompProfile": {"type": "RuntimeDefault"}})
    (filters,) = await node.lines(box(script), filtered)
    more, refusal = (await node.logs(node.last, "filtered")).splitlines()
    assert (int(more), "Operation not permitted" in refusal) == (int(filters) + 1, True)


async def test_safe_sysctls_are_the_pods_own_and_the_rest_is_read_only(node):
    wanted = {"net.ipv4.ip_local_port_range": "40000\t41000", "kernel.shm_rmid_forced": "1"}
    context = {"sysctls": [{"name": name, "value": value} for name, value in wanted.items()]}
    script = f"sysctl -n {' '.join(wanted)}; ! sysctl -w net.ipv4.ip_forward=1 2>&-"
    assert await node.lines(box(script), securityContext=context) == list(wanted.values())


async def test_host_namespaces_and_privileges_reach_only_the_stand_in_for_the_node(node, tmp_path):
    (tmp_path / "decoy").write_text("the user's")
    await node.serving(box(IDLE), name="neighbour")
    script = "mount -t tmpfs none /tmp; ip link set lo mtu 1500; hostname; ls /host; ps -o comm | grep -c sleep"
    script += "; for kind in net pid ipc user; do readlink /proc/self/ns/$kind; done; ! ls /proc/1/root/ 2>&-"
    shared = {"hostNetwork": True, "hostPID": True, "hostIPC": True}
    main = box(script, securityContext={"privileged": True}, volumeMounts=mounts(v="/host"))
    name, sleepers, *namespaces = await node.lines(
        main, volumes=[{"name": "v", "hostPath": {"path": str(tmp_path)}}], **shared
    )
    assert (name, sleepers, len(namespaces)) == ("n", "1", 4)
    assert not {os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "pid", "ipc", "user")} & set(namespaces)


async def test_a_containers_root_is_not_the_machines(node):
    await node.serving(box(IDLE, securityContext={"privileged": True}))
    shells = [each for each in psutil.Process().children(recursive=True) if each.name() == "sh"]
    assert shells
    assert all(0 not in (*each.uids(), *each.gids()) for each in shells)
