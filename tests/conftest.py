import pytest
from hypothesis import HealthCheck, settings

from tests.support.both_servers import Both
from tests.support.plane import running_plane
from tests.support.wire import wired
from tools.fuzz.session import session
from tools.upstream import NO_WATCH_CACHE, upstream

pytest_plugins = ["tests.support.no_route", "tests.support.containers"]
AS_KUBEADM = ["--enable-admission-plugins=NodeRestriction", "--enable-bootstrap-token-auth"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
async def plane():
    async with running_plane() as running:
        yield running


@pytest.fixture
async def wire(plane, tmp_path):
    async with wired(plane, tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def upstream_api(tmp_path_factory):
    """Real etcd and kube-apiserver with no other component. Tests share it, so each keeps to its own names."""
    with upstream(tmp_path_factory.mktemp("upstream"), flags=[NO_WATCH_CACHE, *AS_KUBEADM]) as server:
        yield server


@pytest.fixture
async def both(upstream_api):
    async with session(upstream_api.kubeconfig) as running:
        yield Both(running)
