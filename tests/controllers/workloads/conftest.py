import pytest

from tests.controllers.workloads.stage import LocalStage


@pytest.fixture
async def stage(plane):
    started = LocalStage(plane)
    await started.settle()
    return started
