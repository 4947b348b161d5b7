"""Runs tests in a network namespace that has loopback and no route out.

Mark a test, or set `pytestmark`, with `pytest.mark.no_route`. A process with threads cannot enter a user namespace, so
each such module gets a second pytest, started under `unshare`, and the first asks it for one test at a time. Fixtures
run only in there. It has its own mounts too, and the capabilities to add links, addresses and mounts. Where the
machine allows no namespaces the tests skip with the reason, unless CI is set.
"""

import ctypes
import fcntl
import functools
import json
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile

import pytest

CHANNEL = "KUBETTE_TEST_NO_ROUTE"  # the inner pytest's socket, and the outer one's namespace
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1
INNER = pytest.StashKey()


def unavailable(reason):
    """Skips the test, or fails it under CI, where everything must run."""
    if os.environ.get("CI"):
        pytest.fail(f"this test must run under CI: {reason}", pytrace=False)
    pytest.skip(reason)


def add_host(address, *names):
    """Gives the namespace a further address, which is not a loopback one, and makes the names resolve to it."""
    assert is_inside(), "only for tests marked no_route"
    label = f"lo:{socket.inet_aton(address).hex()}".encode()
    with socket.socket() as any_socket:
        request = struct.pack("16sHH4s16x", label, socket.AF_INET, 0, socket.inet_aton(address))
        fcntl.ioctl(any_socket, SIOCSIFADDR, request)
    with open("/etc/hosts") as hosts:
        text = f"{hosts.read()}\n{address} {' '.join(names)}\n"
    with tempfile.NamedTemporaryFile("w", delete=False, dir=os.environ[f"{CHANNEL}_FOLDER"]) as copy:
        copy.write(text)
    os.chmod(copy.name, 0o644)
    mount(copy.name, "/etc/hosts", flags=4096)  # MS_BIND


def mount(source, target, kind="", options="", flags=0):
    """In the namespace's own mounts. The mount program would refuse a user who has only the capability."""
    assert is_inside(), "only for tests marked no_route"
    source, target, kind, options = map(os.fsencode, (source, target, kind, options))
    if ctypes.CDLL(None, use_errno=True).mount(source, target, kind, ctypes.c_ulong(flags), options):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def is_inside():
    return CHANNEL in os.environ and os.environ[CHANNEL].split()[1] != os.readlink("/proc/self/ns/net")


def _unshare():
    as_user = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
    return ["unshare", *as_user, "--net", "--mount"]


@functools.cache
def _obstacle():
    try:
        return subprocess.run([*_unshare(), "true"], capture_output=True, text=True).stderr.strip()
    except OSError as error:
        return str(error)


class InnerPytest:
    def __init__(self, config, path):
        self.path, self._folder = path, tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._output = os.path.join(self._folder.name, "output")
        dropped = re.compile("PYTEST_(XDIST.*|ADDOPTS)|.*_PROXY", re.IGNORECASE)
        env = {name: value for name, value in os.environ.items() if not dropped.fullmatch(name)}
        ours, theirs = socket.socketpair()
        env[CHANNEL] = f"{theirs.fileno()} {os.readlink('/proc/self/ns/net')}"
        env[f"{CHANNEL}_FOLDER"] = self._folder.name
        with ours, theirs, open(self._output, "w") as output:
            self._process = subprocess.Popen(
                [*_unshare(), sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path],
                cwd=config.rootpath,
                env=env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            self._channel = ours.makefile("rw")

    def run(self, nodeid):
        """The outcome, and the text that goes with it."""
        print(json.dumps(nodeid), file=self._channel, flush=True)
        if answer := self._channel.readline():
            return json.loads(answer)
        with open(self._output) as output:
            raise RuntimeError(f"the pytest in the namespace ended:\n{output.read()}")

    def close(self):
        self._channel.close()
        try:
            self._process.wait(30)
        finally:
            self._process.kill()
            self._process.wait()
            self._folder.cleanup()


class Delegated(pytest.Item):
    def runtest(self):
        if obstacle := _obstacle():
            unavailable(f"cannot make a network namespace: {obstacle}")
        stash = self.config.stash
        if INNER in stash and stash[INNER].path != self.path:
            _close_inner(self.config)
        if INNER not in stash:
            stash[INNER] = InnerPytest(self.config, self.path)
        try:
            outcome, text = stash[INNER].run(self.nodeid)
        except BaseException:
            _close_inner(self.config)
            raise
        if outcome == "skipped":
            pytest.skip(text)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


def _close_inner(config):
    if inner := config.stash.get(INNER, None):
        del config.stash[INNER]
        inner.close()


def pytest_configure(config):
    config.addinivalue_line("markers", "no_route: run in a network namespace with no route out")
    config.add_cleanup(lambda: _close_inner(config))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for number, item in enumerate(items):
        if item.get_closest_marker("no_route") and not is_inside():
            items[number] = Delegated.from_parent(item.parent, name=item.name)
            items[number].own_markers += [mark for mark in item.own_markers if mark.name == "timeout"]


class _Recorder:
    def __init__(self, reports):
        self._reports = reports

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if not is_inside() or os.environ.get(f"{CHANNEL}_SERVED"):  # a test may start a pytest of its own
        return None
    os.environ[f"{CHANNEL}_SERVED"] = "1"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    items = {item.nodeid: item for item in session.items}
    session.config.pluginmanager.register(_Recorder(reports := []))
    with socket.socket(fileno=int(os.environ[CHANNEL].split()[0])) as outer, outer.makefile("rw") as channel:
        outer.set_inheritable(False)
        while line := channel.readline():
            item = items[json.loads(line)]
            reports.clear()
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)  # which keeps the module's fixtures
            print(json.dumps(_outcome(reports)), file=channel, flush=True)
    return True


def _outcome(reports):
    if failed := [report for report in reports if report.failed]:
        return "failed", "\n".join(f"{each.longreprtext}\n{each.capstdout}{each.capstderr}" for each in failed)
    for report in reports:
        if report.skipped:
            return "skipped", report.wasxfail if hasattr(report, "wasxfail") else report.longrepr[2]
    return "passed", ""
