from tests.node.runtimes.container.support import IDLE, box, job, mounts, scratch
from tests.node.support import core, state, status
from tests.support.containers import add_image


async def test_volumes_have_a_kubelets_modes_and_go_where_the_images_links_lead(node, plane):
    await plane.create(core("Secret", "s", stringData={"k": "word\n"}))
    volumes = [scratch("disk"), scratch("memory", medium="Memory", sizeLimit="1Mi")]
    volumes.append({"name": "secret", "secret": {"secretName": "s", "defaultMode": 0o444}})
    at = mounts(disk="/disk", memory="/dev/shm", secret="/var/run/secret")
    at.append({"name": "secret", "mountPath": "/www/index.html", "subPath": "k"})
    script = "stat -Lc %a /disk /dev/shm /run/secret/k; cat /www/index.html; touch /disk/f /dev/shm/f"
    script += "; stat -fc '%T %b' /dev/shm; touch /run/secret/f 2>&1 || true"
    lines = await node.lines(box(script, volumeMounts=at, securityContext={"runAsUser": 1234}), volumes=volumes)
    assert lines[:4] == ["777", "1777", "444", "word"]
    assert lines[4].startswith("tmpfs") and lines[5].endswith("Read-only file system")


async def test_a_secrets_links_belong_to_the_owner_of_their_folder(node, plane):
    """Under root they once did not, and fs.protected_symlinks then keeps every container from reading the Secret."""
    await plane.create(core("Secret", "s", stringData={"k": "word"}))
    main = box("stat -c %u /s /s/..data /s/k; ls -A /s | wc -l", volumeMounts=mounts(s="/s"))
    assert await node.lines(main, volumes=[{"name": "s", "secret": {"secretName": "s"}}]) == ["0", "0", "0", "3"]


async def test_fs_group_opens_volumes_and_a_secret_follows_its_changes(node, plane, several_ids):
    secret = await plane.create(core("Secret", "s", stringData={"k": "old"}))
    volumes = [scratch("disk"), {"name": "secret", "secret": {"secretName": "s", "defaultMode": 0o400}}]
    main = box(IDLE, volumeMounts=mounts(disk="/disk", secret="/secret"))
    server = await node.serving(main, volumes=volumes, securityContext={"runAsUser": 1234, "fsGroup": 77})
    script = "touch /disk/f; stat -Lc '%a %u:%g' /disk /disk/f /secret/k; cat /secret/k"
    assert await node.sh(server, script) == ["2777 0:77", "644 1234:77", "440 0:77", "old"]
    await plane.patch(secret, {"stringData": {"k": "new"}})
    await node.settle()
    assert (await node.sh(server, script))[2:] == ["440 0:77", "new"]


async def test_a_read_only_root_leaves_volumes_and_the_images_own_writable(node):
    image = add_image("declares:1", Volumes={"/www": {}})
    script = "touch /v/f /www/f /dev/shm/f; cat /www/index.html; touch /tmp/f 2>&1 || true"
    main = box(script, image=image, volumeMounts=mounts(v="/v"), securityContext={"readOnlyRootFilesystem": True})
    assert await node.lines(main, volumes=[scratch("v")]) == ["hello", "touch: /tmp/f: Read-only file system"]


async def test_a_mount_point_is_made_in_a_config_map_but_not_in_another_read_only_volume(node, plane):
    await plane.create(core("ConfigMap", "c", data={"k": ""}))
    volumes = [scratch("inner"), scratch("disk"), {"name": "config", "configMap": {"name": "c"}}]
    inner = mounts(inner="/v/inner")
    refused = box("true", "refused", volumeMounts=[{"name": "disk", "mountPath": "/v", "readOnly": True}, *inner])
    main = box("touch /v/inner/f; ! touch /v/f", volumeMounts=mounts(config="/v") + inner)
    ended = await node.finish(job(main, refused, volumes=volumes))
    assert (state(ended), state(ended, "refused")) == ("Completed", "StartError")


async def test_containers_of_a_pod_share_dev_shm_and_other_pods_do_not(node):
    assert await node.lines(box("ls /dev/shm"), initContainers=[box("touch /dev/shm/f", "first")]) == ["f"]
    assert await node.lines(box("ls /dev/shm"), name="q") == []


async def test_a_sub_path_may_not_follow_a_link_out(node, tmp_path):
    linking = box(f"ln -s {tmp_path} /v/out", "setup", volumeMounts=mounts(v="/v"))
    main = box("true", volumeMounts=[{"name": "v", "mountPath": "/v", "subPath": "out/made"}])
    held = await node.run(job(main, initContainers=[linking], volumes=[scratch("v")]))
    held = await node.until(held, lambda p: state(p) == "CreateContainerConfigError")
    assert "leads outside its volume" in status(held)["state"]["waiting"]["message"]
    assert list(tmp_path.iterdir()) == []


async def test_a_deleted_pod_leaves_no_file_whoever_owned_it(node, plane, tmp_path):
    await node.start(state_dir=tmp_path)
    script = "mkdir -p /v/deep/er /own; touch /v/deep/er/mark /own/mark; chmod 0 /v/deep/er /v/deep /own"
    main = box(script, volumeMounts=mounts(v="/v"), image=add_image("owner:1", User="root"))
    user = box("mkdir -m 700 /v/user; touch /v/user/mark", "user", volumeMounts=mounts(v="/v"))
    user["securityContext"] = {"runAsUser": 1234}
    await node.lines(main, user, volumes=[scratch("v")])
    await plane.delete(node.last)
    await node.settle()
    assert list(tmp_path.glob("pods/*")) == list(tmp_path.glob("containers/*/*")) == []
