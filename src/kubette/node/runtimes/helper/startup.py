"""How the helper gets into its namespaces, and the verbs that it then serves.

The first request says what to isolate. If that needs a user namespace, kubette writes the id maps before the second.
"""

import contextlib
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

from kubette.node.runtimes.helper import cgroups, linux
from kubette.node.runtimes.helper.containers import Containers
from kubette.node.runtimes.helper.files import Files
from kubette.node.runtimes.helper.sandboxes import Sandboxes
from kubette.node.runtimes.helper.server import Request, Server, Verb, receive_descriptors
from kubette.node.runtimes.helper.specs import Ids, Isolation
from kubette.node.runtimes.helper.supervisors import Supervisors

_MAX_OPEN_FILES = 1 << 20  # some programs close every possible descriptor when they start
_KEYCTL_JOIN_SESSION_KEYRING = 1


def main(channel_fd: int, parent_pid: int) -> NoReturn:
    channel = socket.socket(fileno=channel_fd)
    channel.set_inheritable(False)
    channel.setblocking(True)
    _reset_process()
    parent = None
    with contextlib.suppress(OSError):  # only Linux has pidfds
        parent = linux.pidfd_open(parent_pid)
    with _step(channel) as request:
        isolation: Isolation = request.arguments["isolation"]
        if request.arguments["user_namespace"]:
            linux.unshare("user")
    with _step(channel) as request:
        ids = Ids(*request.arguments["ids"])
        cgroup: str = request.arguments["cgroup"]
        if isolation != "none":
            _enter_namespaces(isolation, request, channel, cgroup)
        server = Server(channel, parent)
        files = Files(ids)
        verbs: dict[str, Verb] = {**files.verbs}
        if isolation != "none":
            sandboxes = Sandboxes(ids, files, pod_network=isolation == "containers")
            verbs |= sandboxes.verbs | Containers(server, sandboxes, cgroup).verbs
    if isolation != "none":
        server.run(verbs)
    supervisors = Supervisors(server)
    server.run(verbs | supervisors.verbs, supervisors.end_all)


@contextlib.contextmanager
def _step(channel: socket.socket) -> Iterator[Request]:
    data, fds = receive_descriptors(channel, 1)
    if not data:
        sys.exit()
    with contextlib.closing(Request(fds)) as request:
        try:
            yield request
        except OSError as error:
            request.fail(error)
            os._exit(1)
        request.answer()


def _reset_process() -> None:
    """Containers inherit all of this."""
    os.umask(0o022)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
        signal.signal(number, signal.SIG_DFL)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):  # macOS has a lower limit than it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_OPEN_FILES), hard))


def _enter_namespaces(isolation: Isolation, request: Request, channel: socket.socket, cgroup: str) -> None:
    linux.unshare("mnt", "pid", "ipc")
    if isolation == "containers":
        linux.unshare("net", "uts")
        with contextlib.suppress(OSError):  # leave the user's keys behind, if the kernel has any
            linux.syscall("keyctl", _KEYCTL_JOIN_SESSION_KEYRING, None)
    if os.fork():
        # This half only waits, so that its exit tells kubette that everything is gone.
        request.close()
        channel.close()
        os.wait()
        if cgroup:
            cgroups.remove_all(cgroup)
        os._exit(0)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    # What a volume plugin mounts on the machine still arrives, and nothing goes the other way.
    linux.mount(None, "/", linux.MS_REC | linux.MS_SLAVE)
    linux.mount("proc", "/proc", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC)
    os.close(linux.clone_tree("/proc", linux.MS_RDONLY))  # the newest system calls that containers need
