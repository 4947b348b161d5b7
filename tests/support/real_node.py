"""A machine of its own for upstream's kubelet and containerd, made of namespaces.

Its root is an unprivileged id of this machine, so it can change no kernel setting and no cgroup. Its network has no
route out, its state is in memory, and all of it ends with its first process.
"""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

from kubette.node.runtimes.launcher.ids import container_ids
from tests.support.no_route import unavailable
from tools import binaries

ADDRESS = "10.250.0.1"
NAMESPACES = ("user", "net", "mount", "uts", "ipc")
SET_UP = f"""
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
ip link set lo up
ip link add node0 up type veth peer name node1
ip address add {ADDRESS}/24 dev node0
mkdir /run/cni
echo '{{"cniVersion": "0.4.0", "name": "none", "type": "loopback"}}' > /run/cni/none.conf
"""
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.conf_dir = "/run/cni"
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "localStorageCapacityIsolation": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "hairpinMode": "none",
    "oomScoreAdj": 0,
    "volumePluginDir": "/run/volume-plugins",
    "resolvConf": "",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
}


class Machine:
    def __init__(self, folder, pid, stack):
        self.folder, self._stack = folder, stack
        (folder / "bin").mkdir()
        for program in ("mount", "umount"):  # they are set-user-ID, and this machine's root is nobody in there
            shutil.copyfile(shutil.which(program), folder / "bin" / program)
            (folder / "bin" / program).chmod(0o755)
        path = f"{folder}/bin:{binaries.folder()}:/usr/sbin:/usr/bin:/sbin:/bin"
        self._env = {"PATH": path, "HOME": str(folder), "TMPDIR": "/run", "PYTHONDONTWRITEBYTECODE": "1"}
        self._enter = ["nsenter", f"--target={pid}", *(f"--{name}" for name in NAMESPACES), f"--wdns={folder}"]
        self._enter.append(f"--pid=/proc/{pid}/ns/pid_for_children")

    def run(self, *command, stdin=None):
        options = {"input": stdin or "", "env": self._env, "capture_output": True, "text": True, "timeout": 90}
        return subprocess.run([*self._enter, *map(str, command)], **options)

    def __call__(self, *command, **options):
        """Its output. It must succeed."""
        result = self.run(*command, **options)
        assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
        return result.stdout

    def start(self, log_name, *command):
        """It runs until the machine ends. Its standard output is a pipe."""
        with (self.folder / f"{log_name}.log").open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            process = subprocess.Popen([*self._enter, *map(str, command)], env=self._env, **options)
        return self._stack.enter_context(process)

    def start_kubelet(self, name, bootstrap_kubeconfig, client_ca, pause, *archives):
        """`pause` is the sandbox image, which one of the archives must hold."""
        (self.folder / "containerd.toml").write_text(CONTAINERD.format(pause=pause))
        self.start("containerd", "containerd", "--config=containerd.toml")
        self("timeout", "60", "sh", "-c", "until ctr version; do sleep 0.1; done")
        for archive in archives:
            self("ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", archive)
        trust = {"authentication": {"x509": {"clientCAFile": str(client_ca)}}}
        (self.folder / "kubelet.json").write_text(json.dumps(KUBELET | trust))
        joining = f"--bootstrap-kubeconfig={bootstrap_kubeconfig}", "--kubeconfig=kubelet.kubeconfig"
        naming = f"--hostname-override={name}", f"--node-ip={ADDRESS}"
        self.start("kubelet", "kubelet", "--config=kubelet.json", *joining, *naming)


@contextmanager
def machine(folder):
    for program in ("containerd", "runc", "ip"):
        if not shutil.which(program, path="/usr/sbin:/usr/bin:/sbin:/bin"):
            unavailable(f"{program} is not installed")
    if (ids := container_ids()).lack:
        unavailable(ids.lack)
    command = ["unshare", *(f"--{name}" for name in NAMESPACES), "--pid", "--kill-child", "--mount-proc"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*command, "sh", "-c", "echo; exec cat"], **pipes) as first, ExitStack() as stack:
        try:
            if refusal := first.stdout.readline().strip():
                unavailable(f"cannot make namespaces: {os.fsdecode(refusal)}")
            ids.write(first.pid)
            made = Machine(folder, first.pid, stack)
            made("sh", "-ec", SET_UP)
            yield made
        finally:
            first.stdin.close()
