import pytest

from tests.support.stores import wipe
from tools.etcd import etcd


@pytest.fixture(scope="session")
def lone_etcd(tmp_path_factory):
    with etcd(tmp_path_factory.mktemp("etcd")) as members:
        yield members


@pytest.fixture
def etcd_url(lone_etcd):
    """Of an empty etcd."""
    wipe(lone_etcd.urls[0])
    return lone_etcd.urls[0]


@pytest.fixture(params=["memory", "sqlite", "etcd"])
def place(request, tmp_path):
    if request.param == "etcd":
        return request.getfixturevalue("etcd_url")
    return tmp_path / "data" if request.param == "sqlite" else None
