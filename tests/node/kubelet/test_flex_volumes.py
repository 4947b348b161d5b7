"""Upstream #60962: files that vanish during a plugin scan do not crash the agent."""

import json
import os
import shutil

import pytest

from kubette.api.pods import is_finished
from kubette.node.kubelet.volumes.flex import DriverError, PluginDirectory
from tests.node.support import once, state

DRIVER = """#!/bin/sh
echo "$1" >> "$0.calls"
if [ "$1" = mount ]; then printf %s "$3" > "$2/options"; fi
echo '{"status": "Success"}'
"""


def install(directory, name, script=DRIVER):
    (staged := directory / f".{name}").mkdir()
    (staged / name).write_text(script)
    (staged / name).chmod(0o755)
    return staged.rename(directory / f"acme~{name}") / name


def vanish(path):
    shutil.rmtree(path.parent)


def forbid(path):
    raise PermissionError(path)


def dangle(path):
    path.unlink()
    path.symlink_to("nowhere")


@pytest.mark.parametrize("mishap", [vanish, forbid, dangle])
def test_an_entry_that_goes_between_listing_and_stat_hides_no_other(tmp_path, monkeypatch, mishap):
    """A file that vanishes during a scan must not end the scan (kubernetes#60962)."""
    victim = [install(tmp_path, name) for name in "abc"][1]
    plugins, stat = PluginDirectory(tmp_path), os.stat

    def unlucky(path, **options):
        if path == victim:
            mishap(victim)
        return stat(path, **options)

    with monkeypatch.context() as patched:
        patched.setattr(os, "stat", unlucky)
        plugins.scan()
    assert list(plugins.drivers) == ["acme/a", "acme/c"]
    shutil.rmtree(victim.parent, ignore_errors=True)
    install(tmp_path, "b")
    assert plugins.scan()
    assert list(plugins.drivers) == ["acme/a", "acme/b", "acme/c"]


def test_the_directory_itself_may_go(tmp_path):
    """A plugin directory that vanishes must not crash the agent (kubernetes#60962)."""
    install(tmp_path, "a")
    plugins = PluginDirectory(tmp_path)
    plugins.scan()
    shutil.rmtree(tmp_path)
    assert plugins.scan()
    assert plugins.drivers == {}


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [("oops", "gave no JSON status"), ('{"status": "Failure", "message": "no disk"}', "no disk")],
)
async def test_a_drivers_failure_is_told(tmp_path, answer, complaint):
    install(tmp_path, "a", f"#!/bin/sh\necho '{answer}'")
    plugins = PluginDirectory(tmp_path)
    plugins.scan()
    with pytest.raises(DriverError, match=complaint):
        await plugins.call("acme/a", "mount")


async def test_a_pod_waits_for_its_driver(real, tmp_path):
    await real.start(runtime="process", plugin_dir=tmp_path)
    volumes = [{"name": "v", "flexVolume": {"driver": "acme/disk", "options": {"size": "$(1)"}}}]
    job = await real.run(once("cat v/options", volumeMounts=[{"name": "v", "mountPath": "/v"}], pod_volumes=volumes))
    assert state(job) == "ContainerCreating"
    assert "no volume plugin matched" in (await real.events("FailedMount"))[0][1]
    driver = install(tmp_path, "disk")
    options = json.loads(await real.logs(await real.until(job, is_finished)))
    assert (options["size"], options["kubernetes.io/pod.name"]) == ("$(1)", "p")
    assert driver.with_suffix(".calls").read_text().split() == ["init", "mount", "unmount"]
