import os
import shutil

import pytest

from kubette.node.runtimes.process.views import working_bubblewrap
from tests.node.support import Rig
from tools import binaries

if not shutil.which("bwrap"):
    os.environ["PATH"] += os.pathsep + str(binaries.folder())
    working_bubblewrap.cache_clear()

# Some machines allow no namespaces. There, only the way without mounts exists to be tested.
VIEWS = ["linked", "mounted"] if working_bubblewrap() else ["linked"]


@pytest.fixture
async def rig(plane):
    return await Rig(plane).start()


@pytest.fixture(params=VIEWS)
async def either(request, plane):
    """The process runtime, with bubblewrap and without."""
    rig = await Rig(plane).start(runtime="process", bubblewrap=request.param == "mounted")
    rig.mounted = request.param == "mounted"
    return rig


@pytest.fixture
async def real(plane):
    """The process runtime, for what does not depend on mounts."""
    return await Rig(plane).start(runtime="process", bubblewrap=False)
