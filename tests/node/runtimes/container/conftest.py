import pytest

from kubette.node.runtimes.launcher.ids import container_ids
from tests.node.runtimes.container.support import ContainerRig


@pytest.fixture
async def node(image_store, plane):
    return await ContainerRig(plane).start()


@pytest.fixture
def several_ids():
    if not container_ids().ids.several:
        pytest.skip("containers have only one id here")
