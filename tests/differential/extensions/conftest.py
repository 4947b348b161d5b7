import pytest

from tests.differential.extensions.support import paired


@pytest.fixture
async def pair(plane, upstream_api):
    async with paired(plane, upstream_api.kubeconfig) as both:
        yield both
