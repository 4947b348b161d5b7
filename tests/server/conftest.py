import pytest

from tests.server.wire import wired


@pytest.fixture
async def wire(plane, tmp_path):
    async with wired(plane, tmp_path) as running:
        yield running
