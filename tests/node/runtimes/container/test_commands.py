import pytest

from tests.node.support import Rig, once
from tests.support.containers import BUSYBOX, add_image, program_layer

pytestmark = pytest.mark.no_route


@pytest.fixture
async def node(image_store, plane):
    return await Rig(plane).start(runtime="container")


async def test_an_image_runs_with_its_own_files(node):
    done = await node.finish(once("cat /www/index.html; echo $$", image=BUSYBOX))
    assert await node.logs(done) == "hello\n1\n"


async def test_a_program_that_loads_libraries_runs(node):
    done = await node.finish(once("bash -c 'echo $0'", image=add_image("bash:1", program_layer("bash"))))
    assert await node.logs(done) == "bash\n"
