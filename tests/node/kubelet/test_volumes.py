import os
from pathlib import Path

import pytest

from kubette.api.pods import is_finished
from kubette.node.kubelet.folders import inside
from tests.node.support import core, once, output_of, pod, shell, state, status

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def mounted(**paths):
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


async def test_volumes_appear_at_their_paths_and_the_machine_is_untouched(either, plane):
    await plane.create(core("ConfigMap", "c", data={"a": "one", "run.sh": "#!/bin/sh\necho ran"}))
    await plane.create(core("Secret", "s", stringData={"k": "two"}))
    labels = {"downwardAPI": {"items": [{"path": "deep/labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}}
    volumes = [
        {"name": "config", "configMap": {"name": "c", "defaultMode": 0o755}},
        {"name": "both", "projected": {"sources": [{"secret": {"name": "s"}}, labels]}},
        {"name": "scratch", "emptyDir": {}},
    ]
    mounts = mounted(config="/etc/kubette-test", both="/etc/kubette-test/inner", scratch="/tmp")
    mounts.append({"name": "config", "mountPath": "/usr/kubette-test.conf", "subPath": "a"})
    script = "inner=etc/kubette-test/inner; "
    script += 'cd "$KUBETTE_ROOT/"; cat tmp/note $inner/k $inner/deep/labels usr/kubette-test.conf'
    setup = {"name": "setup", "image": "a", "command": ["/etc/kubette-test/run.sh"], "volumeMounts": mounts}
    noting = shell("printf noted > note", "noting", workingDir="/tmp", volumeMounts=mounts)
    job = once(
        script, volumeMounts=mounts, pod_volumes=volumes, pod_initContainers=[setup, noting], pod_labels={"a": "b"}
    )
    done = await either.finish(job)
    assert (await either.logs(done, "setup"), await either.logs(done)) == ("ran\n", 'notedtwoa="b"one')
    assert bool(await either.events("VolumesNotMounted")) is not either.mounted
    assert not os.path.lexists("/etc/kubette-test") and not os.path.lexists("/usr/kubette-test.conf")


async def test_a_config_map_follows_its_changes_and_is_read_only(either, plane):
    config = await plane.create(core("ConfigMap", "c", data={"old": "1"}))
    reader = shell("exec sleep 600", volumeMounts=mounted(v="/config"), workingDir="/config")
    server = await either.run(pod("p", reader, volumes=[{"name": "v", "configMap": {"name": "c"}}]))
    await plane.patch(config, {"data": {"old": None, "new": "2"}})
    await either.settle()
    assert (await output_of(await either.exec(server, "sh", "-c", "ls; cat new")))[0] == "new\n2"
    assert (await output_of(await either.exec(server, "touch", "mine")))[2]


async def test_the_token_is_the_pods_own_and_is_renewed(real, plane):
    await plane.create(core("ConfigMap", "kube-root-ca.crt", data={"ca.crt": "root"}))
    server = await real.run(pod("p", shell("exec sleep 600"), automountServiceAccountToken=True))

    async def token():
        return (await output_of(await real.exec(server, "cat", f".{ACCOUNT}/token")))[0]

    first = await token()
    assert plane.identity.tokens.verify(first)["kubernetes.io"]["pod"]["uid"] == server["metadata"]["uid"]
    await real.advance(3000)
    assert await token() not in (first, "")


async def test_a_claim_outlives_its_pod_but_not_its_volume(real, plane):
    modes = {"accessModes": ["ReadWriteOnce"]}
    source = {"capacity": {"storage": "1Gi"}, "csi": {"driver": "d", "volumeHandle": "h"}}
    driver = core("CSIDriver", "d", apiVersion="storage.k8s.io/v1", spec={"attachRequired": False})
    await plane.create(driver)
    volume = await plane.create(
        core("PersistentVolume", "pv", spec=modes | source | {"persistentVolumeReclaimPolicy": "Delete"})
    )
    claim = modes | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "pv"}
    await plane.create(core("PersistentVolumeClaim", "c", spec=claim, status={"phase": "Bound"}))
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    for expected in ("x\n", "x\nx\n"):
        done = await real.finish(
            once("echo x >> data/f; cat data/f", volumeMounts=mounted(v="/data"), pod_volumes=volumes)
        )
        assert await real.logs(done) == expected
        await plane.delete(done)
    await plane.patch(volume, {"metadata": {"finalizers": None}})
    await plane.delete(volume)
    await real.settle()
    assert not real.agent._containers.real.folders.claim("pv").exists()


async def test_paths_stay_in_the_pods_folder(either, tmp_path):
    volumes = [{"name": "v", "emptyDir": {}}, {"name": "h", "hostPath": {"path": str(tmp_path)}}]
    climbing = f"/../../../../../../..{tmp_path}/climbed"
    mounts = mounted(v=climbing, h="/on-node")
    done = await either.finish(once('touch "$KUBETTE_ROOT/on-node/made"', volumeMounts=mounts, pod_volumes=volumes))
    assert state(done) == "Completed"
    assert list(tmp_path.iterdir()) == []
    assert await either.events("HostPathReplaced")


async def test_a_sub_path_may_not_follow_a_link_out(either, tmp_path):
    linking = shell(f"ln -s {tmp_path} v/out", "setup", volumeMounts=mounted(v="/v"))
    mounts = [{"name": "v", "mountPath": "/v", "subPath": "out/made"}]
    job = once("true", volumeMounts=mounts, pod_initContainers=[linking], pod_volumes=[{"name": "v", "emptyDir": {}}])
    held = await either.until(await either.run(job), lambda p: state(p) != "PodInitializing" or is_finished(p))
    assert "leads outside its" in status(held)["state"]["waiting"]["message"]
    assert list(tmp_path.iterdir()) == []


async def test_a_link_never_replaces_a_volumes_data(linked):
    volumes = [{"name": name, "emptyDir": {}} for name in ("outer", "inner")]
    saving = shell("echo precious > v/file", "setup", volumeMounts=mounted(outer="/v"))
    job = once(
        "true", volumeMounts=mounted(outer="/v", inner="/v/file"), pod_initContainers=[saving], pod_volumes=volumes
    )
    held = await linked.until(await linked.run(job), lambda p: state(p) != "PodInitializing")
    assert "cannot cover /v/file" in status(held)["state"]["waiting"]["message"]


@pytest.mark.parametrize("path", ["..", "a/../../b", "/etc", "a\0"])
def test_inside_refuses(path, tmp_path):
    with pytest.raises(OSError, match="leads outside"):
        inside(Path(tmp_path), path)


async def test_an_unsupported_volume_says_so(real):
    volumes = [{"name": "v", "nfs": {"server": "files.invalid", "path": "/"}}]
    await real.run(once("true", volumeMounts=mounted(v="/v"), pod_volumes=volumes))
    assert (await real.events("FailedMount"))[0][1].endswith("this node has no nfs volumes")
