import pytest

from tests.controllers.storage.support import Disks


@pytest.fixture
def disks(plane):
    return Disks(plane.scope)
