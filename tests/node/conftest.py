import pytest

from tests.node.support import Rig


@pytest.fixture
async def rig(plane):
    return await Rig(plane).start()
