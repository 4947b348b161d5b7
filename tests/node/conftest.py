import pytest

from kubette.node.runtimes.helper import landlock
from kubette.node.runtimes.launcher.helper import Helper
from kubette.node.runtimes.launcher.ids import own_ids
from tests.node.support import Rig
from tests.support.no_route import unavailable


@pytest.fixture
async def rig(plane):
    return await Rig(plane).start()


@pytest.fixture
def no_namespaces(monkeypatch):
    """The process runtime then behaves as on a machine that allows none."""
    monkeypatch.setattr("kubette.node.runtimes.process.runtime.start_helper", lambda: Helper("none", own_ids()))


async def _process_rig(plane, *, mounted):
    rig = await Rig(plane).start(runtime="process")
    rig.mounted = rig.agent._containers.real._service.helper.isolation != "none"
    if mounted and not rig.mounted:
        unavailable("this machine allows no namespaces")
    if not rig.mounted and landlock.version() < landlock.USABLE_VERSION:
        pytest.skip("this kernel has no usable Landlock")
    return rig


@pytest.fixture(params=["landlock", "namespaces"])
async def either(request, plane):
    """The process runtime, confined in each way."""
    if request.param == "landlock":
        request.getfixturevalue("no_namespaces")
    return await _process_rig(plane, mounted=request.param == "namespaces")


@pytest.fixture
async def real(plane):
    """The process runtime in namespaces, as most machines run it."""
    return await _process_rig(plane, mounted=True)


@pytest.fixture
async def linked(no_namespaces, plane):
    """The process runtime under Landlock."""
    return await _process_rig(plane, mounted=False)
