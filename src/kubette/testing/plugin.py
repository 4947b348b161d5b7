"""The pytest plugin. It imports nothing of the cluster until a test asks for one.

A kubette test takes one of the cluster fixtures, has the marker, or is simulated. It runs under the guard from its
first fixture to its last. A fixture of wider scope is set up and torn down at other times, perhaps during a test that
has nothing to do with kubette, so it is guarded on its own: if a kubette test used it, and not otherwise.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kubette.cluster.api.blocking import Cluster

    Fixture = pytest.FixtureDef[Any]

_SCOPES = ("session", "package", "module", "class", "function")
_CLUSTER_FIXTURES = {"cluster": "function", "module_cluster": "module", "session_cluster": "session"}
_TEST_FIXTURE = "_kubette_cluster"


@dataclass
class _State:
    test: pytest.Function | None = None  # the kubette test that is running
    clusters: dict[str, Cluster] = field(default_factory=dict)  # those of wider scope, by their fixture's name
    # Each fixture of wider scope that a kubette test has used, with the name of the cluster that it is pointed at.
    guarded: dict[Fixture, str | None] = field(default_factory=dict)
    tearing_down: dict[Fixture, contextlib.ExitStack] = field(default_factory=dict)


_STATE: pytest.StashKey[_State] = pytest.StashKey()
_CLUSTER: pytest.StashKey[Cluster] = pytest.StashKey()


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite the asserts of this whole package, which takes seconds wherever it cannot cache the result.
    marked: set[str] = getattr(pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "kubette"}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kubette(**options): run in a cluster, with these arguments of kubette.Cluster")
    config.stash[_STATE] = _State()


def _cluster_fixtures_of(item: pytest.Function) -> list[str]:
    """The narrowest first. A user's own fixture of the same name counts only if it builds on this plugin's."""

    def is_ours(name: str) -> bool:
        definitions = item._fixtureinfo.name2fixturedefs.get(name, ())
        used = next((each for each in reversed(definitions) if name not in each.argnames), None)
        return used is not None and used.func.__module__ == __name__

    return [name for name in _CLUSTER_FIXTURES if name in item.fixturenames and is_ours(name)]


def _is_simulated(item: pytest.Function) -> bool:
    return hasattr(item.obj, "kubette_simulated")


def _guarded(cluster: Cluster | None) -> contextlib.AbstractContextManager[None]:
    from kubette.testing.guard import guarded
    from kubette.testing.guard.servers import Target, placeholder

    return guarded(Target.of(cluster) if cluster and cluster._running else placeholder())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    if not isinstance(item, pytest.Function) or not (
        _cluster_fixtures_of(item) or _is_simulated(item) or item.get_closest_marker("kubette")
    ):
        return (yield)
    state, definitions = item.config.stash[_STATE], item._fixtureinfo.name2fixturedefs
    scopes = {name: each[-1].scope for name, each in definitions.items()}
    if (_cluster_fixtures_of(item) or not _is_simulated(item)) and _TEST_FIXTURE not in item.fixturenames:
        item.fixturenames.append(_TEST_FIXTURE)
    # A cluster starts before the other fixtures of its scope, so that their clients reach it.
    first = (_TEST_FIXTURE, *_cluster_fixtures_of(item))
    item.fixturenames.sort(key=lambda name: (_SCOPES.index(scopes.get(name, "function")), name not in first))
    for name, each in definitions.items():
        if scopes[name] != "function" and each[-1].cached_result is not None:  # an earlier test has set it up
            state.guarded.setdefault(each[-1], None)
    state.test = item
    try:
        with _guarded(None):
            return (yield)
    finally:
        state.test = None


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: Fixture, request: pytest.FixtureRequest) -> Generator[None, object, object]:
    if fixturedef.scope == "function":
        return (yield)
    state = request.config.stash[_STATE]
    try:
        if state.test is None:
            return (yield)
        # It is pointed at the cluster that it takes, or else at the narrowest of the test's that lasts as long.
        lasting = [
            name
            for name in (*fixturedef.argnames, *_cluster_fixtures_of(state.test))
            if name in state.clusters and _SCOPES.index(_CLUSTER_FIXTURES[name]) <= _SCOPES.index(fixturedef.scope)
        ]
        state.guarded[fixturedef] = name = next(iter(lasting), None)
        with _guarded(state.clusters[name] if name else None):
            return (yield)
    finally:
        fixturedef.addfinalizer(lambda: _before_tear_down(fixturedef, state))  # the last that is added runs first


def _before_tear_down(fixture: Fixture, state: _State) -> None:
    state.tearing_down[fixture] = stack = contextlib.ExitStack()
    if fixture in state.guarded:
        stack.enter_context(_guarded(state.clusters.get(state.guarded.pop(fixture) or "")))
    elif state.test:
        from kubette.testing.guard import guarded

        stack.enter_context(guarded(None))


def pytest_fixture_post_finalizer(fixturedef: Fixture, request: pytest.FixtureRequest) -> None:
    if stack := request.config.stash[_STATE].tearing_down.pop(fixturedef, None):
        stack.close()


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an async test of the cluster that no other plugin has taken."""
    if _CLUSTER not in pyfuncitem.stash or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    import asyncio

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the thread's current loop alone
        runner.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
    return True


@pytest.fixture
def cluster(_kubette_cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """A fresh Kubernetes cluster with three nodes. The Python clients and subprocesses already point at it."""
    if _kubette_cluster not in request.config.stash[_STATE].clusters.values():
        yield _kubette_cluster
        return
    with _started(request) as started, _guarded(started):  # asked for late, through `getfixturevalue`
        yield started


@pytest.fixture(scope="module")
def module_cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """One cluster for all the tests of a module. The module's marker gives its options."""
    yield from _shared("module_cluster", request)


@pytest.fixture(scope="session")
def session_cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """One cluster for all the tests of a session, or of an xdist worker."""
    yield from _shared("session_cluster", request)


@pytest.fixture
def _kubette_cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """The cluster that the test's clients point at: its own, unless it takes only a shared one."""
    name = next(iter(_cluster_fixtures_of(request.node)), "cluster")
    with contextlib.ExitStack() as stack:
        if name == "cluster":
            chosen = stack.enter_context(_started(request))
        else:
            _refuse_unused_options(request.node, name)
            chosen = request.getfixturevalue(name)
        stack.enter_context(_guarded(chosen))
        request.node.stash[_CLUSTER] = chosen
        yield chosen
        del request.node.stash[_CLUSTER]
        if chosen._running:
            chosen.aio._spawner.raise_failure()  # it came after the test's last wait


def _shared(name: str, request: pytest.FixtureRequest) -> Iterator[Cluster]:
    clusters = request.config.stash[_STATE].clusters
    with _started(request) as clusters[name]:
        yield clusters[name]
        del clusters[name]


def _refuse_unused_options(item: pytest.Function, fixture: str) -> None:
    for node, marker in item.iter_markers_with_node("kubette"):
        if marker.kwargs and (fixture == "session_cluster" or isinstance(node, pytest.Function | pytest.Class)):
            message = f"`{fixture}` is shared with other tests, so the marker of {node.name} cannot set its options"
            pytest.fail(message, pytrace=False)


def _started(request: pytest.FixtureRequest) -> Cluster:
    from kubette.api.errors import InputError
    from kubette.cluster.api.blocking import Cluster

    options = _marked_options(request)
    if unknown := options.keys() - (known := inspect.signature(Cluster).parameters).keys():
        pytest.fail(f"pytest.mark.kubette has no option {min(unknown)!r}: it takes {', '.join(known)}", pytrace=False)
    try:
        return Cluster(**options).start()
    except InputError as error:
        raise pytest.fail.Exception(f"the cluster could not start: {error}", pytrace=False) from None


def _marked_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    """A test's marker wins over its class's and its module's. A snapshot is named by its fixture."""
    options: dict[str, Any] = {}
    for marker in request.node.iter_markers("kubette"):
        if marker.args:
            pytest.fail("pytest.mark.kubette takes only keyword arguments, such as nodes=5", pytrace=False)
        options = {**marker.kwargs, **options}
    if isinstance(options.get("snapshot"), str):
        options["snapshot"] = request.getfixturevalue(options["snapshot"])
    return options


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (failed := item.stash.get(_CLUSTER, None)):
        from kubette.testing.failure_report import describe

        report.sections.append(("kubette cluster", describe(failed)))
    return report
