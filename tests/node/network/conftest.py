import contextlib

import pytest

from tests.node.network.support import Namespace, container_cluster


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
