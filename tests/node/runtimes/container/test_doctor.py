"""Each lack is made in namespaces of the test's own, and `doctor` and the runtime must give the same cure."""

import errno
import os
import subprocess

import pytest

from kubette.api.errors import InputError
from kubette.node.network.netlink import Netlink
from kubette.node.runtimes.container.doctor import examine
from tests.node.runtimes.container.support import ContainerRig
from tests.support import no_route
from tests.support.command import KUBETTE, run_kubette
from tests.support.users import WITHOUT_NAMESPACES, as_user

pytestmark = pytest.mark.usefixtures("image_store")


def test_a_fit_machine_passes():
    result = run_kubette("doctor")
    assert result.returncode == 0
    for subject in ("user namespaces", "subordinate ids", "overlay", "veth", "nftables"):
        assert f"  {subject}: " in result.stdout


def test_without_user_namespaces_the_runtime_refuses_with_the_doctors_words():
    doctor = subprocess.run([*WITHOUT_NAMESPACES, *KUBETTE, "doctor"], capture_output=True, text=True)
    command = [*WITHOUT_NAMESPACES, *KUBETTE, "run", "--runtime=container", "--", "echo", "ran"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (doctor.returncode, refused.returncode, refused.stdout) == (1, 2, "")
    assert "sudo sysctl -w user.max_user_namespaces=" in refused.stderr
    assert all(line in doctor.stdout for line in refused.stderr.splitlines()[1:])
    assert "with Landlock" in doctor.stdout or "only images named" in doctor.stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_user_with_one_id_is_told_how_to_get_more():
    output = subprocess.check_output([*as_user(subordinate_ids=False), *KUBETTE, "doctor"], text=True)
    assert "WARN  subordinate ids" in output
    assert "sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 kubette-test" in output


@pytest.mark.no_route
def test_a_folder_that_takes_no_overlay_is_refused(tmp_path):
    """As in Docker, whose own root is an overlay."""
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    options = f"lowerdir={tmp_path}/lower,upperdir={tmp_path}/upper,workdir={tmp_path}/work,userxattr"
    no_route.mount("overlay", tmp_path / "merged", "overlay", options)
    (problem,) = [each for each in examine(tmp_path / "merged/trial") if each.fatal]
    assert (problem.subject, "TMPDIR" in problem.cure) == ("overlay", True)
    assert list((tmp_path / "merged").iterdir()) == []


async def test_missing_kernel_modules_are_named(plane, monkeypatch):
    def refuse(self, purpose, *messages):
        raise OSError(errno.EOPNOTSUPP, f"cannot {purpose}: Operation not supported")

    monkeypatch.setattr(Netlink, "request", refuse)
    with pytest.raises(InputError, match=r"(?s)veth: .*modprobe -a veth.*nftables: .*modprobe -a nf_tables"):
        await ContainerRig(plane).start()
