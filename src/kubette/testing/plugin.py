"""The pytest plugin. It imports nothing of the cluster until a test asks for one."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kubette.cluster.api.blocking import Cluster

_CLUSTER: pytest.StashKey[Cluster] = pytest.StashKey()


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite the asserts of this whole package, which takes seconds wherever it cannot cache the result.
    marked: set[str] = getattr(pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "kubette"}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kubette(**options): arguments of kubette.Cluster for the `cluster` fixture")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """The cluster starts before a test's other fixtures, or a client in one of them would reach the user's own."""
    if not isinstance(item, pytest.Function) or "cluster" not in (names := item.fixturenames):
        return
    definitions = item._fixtureinfo.name2fixturedefs
    if (found := definitions.get("cluster")) and found[-1].func.__module__ == __name__:
        wider = {name for name, each in definitions.items() if each[-1].scope != "function"}
        names.sort(key=lambda name: (name not in wider, name != "cluster"))


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an async test of the cluster that no other plugin has taken."""
    if _CLUSTER not in pyfuncitem.stash or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    import asyncio

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the thread's current loop alone
        runner.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
    return True


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """A fresh Kubernetes cluster with three nodes. The Python clients and subprocesses already point at it."""
    from kubette.api.errors import InputError
    from kubette.cluster.api.blocking import Cluster
    from kubette.testing.redirect import redirected

    options = _marked_options(request)
    if unknown := options.keys() - (known := inspect.signature(Cluster).parameters).keys():
        pytest.fail(f"pytest.mark.kubette has no option {min(unknown)!r}: it takes {', '.join(known)}", pytrace=False)
    try:
        started = Cluster(**options).start()
    except InputError as error:
        raise pytest.fail.Exception(f"the cluster could not start: {error}", pytrace=False) from None
    with started, redirected(started):
        request.node.stash[_CLUSTER] = started
        yield started
        del request.node.stash[_CLUSTER]
        spawner = started._running.aio._spawner if started._running else None
    if spawner and spawner.failure:  # it came after the test's last wait
        raise spawner.failure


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
