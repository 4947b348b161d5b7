"""The namespaces that a pod's containers have in common. Descriptors hold them, so most pods need no process for it.

With a pod network, pods live in a second user namespace, below the helper's. So no capability that a container holds
counts against the helper, and the machine's root has no id there.
"""

import contextlib
import os
import signal
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubette.node.runtimes.helper import linux
from kubette.node.runtimes.helper.files import Files
from kubette.node.runtimes.helper.server import Request, Verb, close_all, close_others, describe, receive_descriptors
from kubette.node.runtimes.helper.specs import Ids, Pids

_SHM_BYTES = 64 << 20


class Sandbox:
    def __init__(self, shm: str) -> None:
        self.shm = shm
        self.namespaces: dict[str, int] = {}  # those that are not the helper's own, other than the pid namespace
        self.pids: int | None = None  # the pid namespace of all its containers, if they have one in common
        self.pause: int | None = None  # a pidfd of that namespace's process 1

    def close(self) -> None:
        if self.pause is not None:
            with contextlib.suppress(ProcessLookupError):
                linux.pidfd_send_signal(self.pause, signal.SIGKILL)
        close_all(fd for fd in (*self.namespaces.values(), self.pids, self.pause) if fd is not None)


class Sandboxes:
    def __init__(self, ids: Ids, files: Files, *, pod_network: bool) -> None:
        self.ids, self._files = ids, files
        self._sandboxes: dict[str, Sandbox] = {}
        self._own = {kind: linux.open_namespace(kind) for kind in ("net", "pid")}
        self.users = _user_namespace(ids) if pod_network else None  # the user namespace of pods
        self.verbs: dict[str, Verb] = {
            "run_sandbox": self._run,
            "run_process_sandbox": self._run_for_processes,
            "stop_sandbox": self._stop,
            "new_network": self._new_network,
            "socket": self._socket,
        }
        self._large_users: dict[tuple[int, ...], int] = {}

    def users_with(self, large: tuple[int, ...]) -> int | None:
        """A user namespace like that of pods, in which these ids take the places of their stand-ins."""
        if large and large not in self._large_users:
            self._large_users[large] = _user_namespace(self.ids, large)
        return self._large_users[large] if large else self.users

    def __getitem__(self, name: str) -> Sandbox:
        if name not in self._sandboxes:
            raise OSError("the pod's sandbox has stopped")
        return self._sandboxes[name]

    def _run(
        self,
        request: Request,
        name: str,
        hostname: str,
        namespaces: Sequence[str],
        sysctls: Mapping[str, str],
        pids: Pids,
        shm: str,
    ) -> None:
        """The request has the pod's network namespace."""
        with self._new(request, name, pids, shm) as sandbox:
            fds = _from_child(request, lambda: self._unshare(request.fds[0], namespaces, hostname, sysctls), self.users)
            sandbox.namespaces = {**dict(zip(namespaces, fds, strict=True)), "net": request.fds.pop()}
            self._files.ensure_tmpfs(shm, _SHM_BYTES)

    def _run_for_processes(self, request: Request, name: str, pids: Pids, shm: str) -> None:
        """One tmpfs serves all pods, since each container's view of the machine has a copy of every mount."""
        with self._new(request, name, pids, shm):
            self._files.ensure_tmpfs(os.path.dirname(shm), 0)
            os.makedirs(shm, exist_ok=True)
            os.chmod(shm, 0o1777)

    @contextlib.contextmanager
    def _new(self, request: Request, name: str, pids: Pids, shm: str) -> Iterator[Sandbox]:
        """Keeps it and answers the request, if the block succeeds."""
        self._forget(name)
        sandbox = Sandbox(shm)
        try:
            yield sandbox
            if pids == "pod":
                with self.children_in(None):
                    sandbox.pids, sandbox.pause = _from_child(request, _become_pause, then=_pause)
            elif pids == "node":
                sandbox.pids = os.dup(self._own["pid"])
        except BaseException:
            sandbox.close()
            raise
        self._sandboxes[name] = sandbox
        request.answer()

    def _unshare(self, network: int, kinds: Sequence[str], hostname: str, sysctls: Mapping[str, str]) -> list[int]:
        assert self.users is not None
        linux.setns(self.users, "user")
        linux.setns(network, "net")
        linux.unshare(*kinds)
        fds = [linux.open_namespace(kind) for kind in kinds]
        os.setresuid(0, 0, 0)  # an IPC namespace's settings belong to its root
        socket.sethostname(hostname)
        for path, value in sysctls.items():
            linux.write(f"/proc/sys/{path}", value)
        return fds

    def _stop(self, request: Request, name: str) -> None:
        self._forget(name)
        request.answer()

    def _forget(self, name: str) -> None:
        if sandbox := self._sandboxes.pop(name, None):
            sandbox.close()

    def _new_network(self, request: Request) -> None:
        def work() -> None:
            assert self.users is not None
            linux.setns(self.users, "user")
            linux.unshare("net")
            _prepare_network(self.ids)
            request.answer(fds=[linux.open_namespace("net")])

        request.fork(work, [self.users])

    def _socket(self, request: Request, family: int, kind: int, protocol: int) -> None:
        """The request has the network namespace to make it in."""
        linux.setns(request.fds[0], "net")
        try:
            with socket.socket(family, kind, protocol) as made:
                request.answer(fds=[made.fileno()])
        finally:
            linux.setns(self._own["net"], "net")

    @contextlib.contextmanager
    def children_in(self, pids: int | None) -> Iterator[None]:
        """A child forked in the block is born in this pid namespace, or with None as process 1 of a new one."""
        if pids is None:
            linux.unshare("pid")
        else:
            linux.setns(pids, "pid")
        try:
            yield
        finally:
            linux.setns(self._own["pid"], "pid")


def _from_child(
    request: Request, make: Callable[[], list[int]], keep: int | None = None, then: Callable[[], object] | None = None
) -> list[int]:
    """The descriptors that a forked child makes, for namespaces that the helper could not leave again."""
    ours, theirs = socket.socketpair()

    def work() -> None:
        try:
            socket.send_fds(theirs, [b"."], make())
        except OSError as error:
            theirs.send(describe(error).encode())
        else:
            if then:
                then()

    with ours:
        with theirs:
            request.fork(work, [theirs.fileno(), keep])
        message, fds = receive_descriptors(ours, 4096)
    if not fds:
        raise OSError(message.decode() or "the process that makes the pod's namespaces was killed")
    return fds


def _id_map(ids: Ids, large: Sequence[int]) -> str:
    rows, first = [(0, 0, 1)], 1
    for stand_in, number in sorted((ids.stand_in(each), each) for each in large):
        rows += [(first, first, stand_in - first), (number, stand_in, 1)]
        first = stand_in + 1
    return "".join("{} {} {}\n".format(*row) for row in (*rows, (first, first, ids.size - first)) if row[2])


def _user_namespace(ids: Ids, large: Sequence[int] = ()) -> int:
    """A child of the helper's, with the same numbers for the ids that containers may have."""
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        try:
            ours.close()
            linux.unshare("user")
            theirs.send(b".")
            theirs.recv(1)
        finally:
            os._exit(0)
    theirs.close()
    with ours:
        if not ours.recv(1):
            raise OSError("unshare user: a second user namespace was refused")
        for name in ("uid_map", "gid_map"):
            linux.write(f"/proc/{pid}/{name}", _id_map(ids, large))
        return linux.open_namespace("user", pid)


def _prepare_network(ids: Ids) -> None:
    linux.bring_up_loopback()
    linux.write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    linux.write("/proc/sys/net/ipv4/ping_group_range", f"0 {ids.size - 1}")


def _become_pause() -> list[int]:
    """The pod can see this process, so it keeps none of the machine's files."""
    fds = [linux.open_namespace("pid"), linux.pidfd_open(os.getpid())]
    linux.unshare("mnt")
    linux.mount(None, "/", linux.MS_REC | linux.MS_PRIVATE)
    linux.mount("tmpfs", "/proc", linux.MS_RDONLY)
    linux.pivot_root("/proc")
    linux.prctl(linux.PR_SET_NAME, "pause")
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    return fds


def _pause() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps the pod's orphans
    close_others(())
    os.closerange(0, 3)
    while True:
        signal.pause()
