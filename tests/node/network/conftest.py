import contextlib

import pytest

from tests.node.network.support import Namespace, container_cluster
from tools import binaries


def pytest_runtest_setup(item):
    """In the outer pytest, since nothing can be downloaded where these tests run."""
    if item.path.name in ("test_real_programs.py", "test_entering.py", "test_egress.py"):
        binaries.folder()
    if item.path.name == "test_real_programs.py":
        binaries.folder(binaries.WORKLOADS)


@pytest.fixture(scope="module")
def real_cluster(image_store):
    with container_cluster() as cluster:
        yield cluster


@pytest.fixture
def ns(real_cluster):
    with contextlib.closing(Namespace(real_cluster)) as namespace:
        yield namespace


@pytest.fixture
def other(real_cluster):
    with contextlib.closing(Namespace(real_cluster, team="other")) as namespace:
        yield namespace
