"""Starts containers, and commands in them. Each is a direct child of the helper.

A request has four descriptors: the three streams and the lifeline. The reply has a pidfd, and a terminal if one was
asked for.
"""

import contextlib
import os
import signal
import socket
from collections.abc import Callable, Iterable

from kubette.node.runtimes.helper import commands, linux, procfs, rootfs
from kubette.node.runtimes.helper.cgroups import Cgroup, Cgroups
from kubette.node.runtimes.helper.files import act_as_root
from kubette.node.runtimes.helper.memory import Limit, Limits
from kubette.node.runtimes.helper.sandboxes import Sandbox, Sandboxes
from kubette.node.runtimes.helper.server import Child, Refusal, Request, Server, Verb, describe, forbid_imports
from kubette.node.runtimes.helper.specs import Command, Privileges, Root


class Container:
    def __init__(self, main: Child, root: Root, privileges: Privileges, cgroup: Cgroup | None) -> None:
        self.main, self.root, self.privileges, self.cgroup = main, root, privileges, cgroup
        self.commands = {main.pid}

    def processes(self) -> list[int]:
        return procfs.trees(self.commands)

    def kill_for_memory(self) -> None:
        self.main.oom_killed = True
        self.main.kill()


class Containers:
    def __init__(self, server: Server, sandboxes: Sandboxes, cgroup: str) -> None:
        self._server, self._sandboxes, self._ids = server, sandboxes, sandboxes.ids
        self._containers: dict[str, Container] = {}
        self._cgroups = Cgroups(cgroup) if cgroup else None
        self._limits = Limits()  # where there are no cgroups
        server.tick = self._limits.tick
        self.verbs: dict[str, Verb] = {
            "start_container": self._start,
            "exec": self._exec,
            "limit_memory": self._limit_memory,
            "try_overlay": self._try_overlay,
        }

    def _running(self, name: str) -> Container:
        if name not in self._containers:
            raise OSError("the container is not running")
        return self._containers[name]

    def _start(
        self,
        request: Request,
        name: str,
        sandbox: str,
        root: Root,
        privileges: Privileges,
        command: Command,
        memory_limit: int,
        target: str | None,
    ) -> None:
        """`target` names the container whose pid namespace it joins."""
        pod, users = self._sandboxes[sandbox], self._sandboxes.users_with(self._large_ids(privileges))
        with contextlib.ExitStack() as stack, contextlib.ExitStack() as on_failure:
            pids = pod.pids
            if pids is None and target:
                pids = stack.enter_context(linux.closing(linux.pidfd_open(self._running(target).main.pid)))
            # Only a pid namespace of its own ends with the main process. Else the mount namespace tells what is left.
            remains, report = (None, None) if pids is None else socket.socketpair()
            if remains and report:
                on_failure.enter_context(remains)
                stack.enter_context(report)
            cgroup = None
            if self._cgroups:
                on_failure.callback(self._cgroups.release, cgroup := self._cgroups.add())
                cgroup.limit_memory(memory_limit)

            def work() -> None:
                self._set_up(request, pod, users, root, privileges, command, report, cgroup)

            keep = [report.fileno() if report else None, *pod.namespaces.values(), users]
            main = self._fork(request, pids, work, keep)
            on_failure.pop_all()
        if remains:
            main.on_exit.append(lambda: _kill_remains(remains))
        self._containers[name] = Container(main, root, privileges, cgroup)
        main.on_exit.append(lambda: self._forget(name))
        if not cgroup:
            self._set_limit(name, memory_limit)

    def _forget(self, name: str) -> None:
        container = self._containers.pop(name)
        self._limits.pop(name, None)
        if self._cgroups and container.cgroup:
            container.main.oom_killed = container.cgroup.oom_killed
            self._cgroups.release(container.cgroup)

    def _fork(
        self, request: Request, pids: int | None, work: Callable[[], object], keep: Iterable[int | None]
    ) -> Child:
        def announce_and_work() -> None:
            with linux.closing(linux.pidfd_open(os.getpid())) as pidfd:
                request.hand_over(pidfd)
            with contextlib.suppress(OSError):  # if memory runs out, a container goes before the user's own programs
                linux.write("/proc/self/oom_score_adj", "1000")
            work()

        with self._sandboxes.children_in(pids):
            pid = request.fork(announce_and_work, keep)
        return self._server.watch(pid, request)

    def _set_up(
        self,
        request: Request,
        pod: Sandbox,
        users: int | None,
        root: Root,
        privileges: Privileges,
        command: Command,
        report: socket.socket | None,
        cgroup: Cgroup | None,
    ) -> None:
        if cgroup:
            cgroup.join()
        for kind, fd in pod.namespaces.items():
            linux.setns(fd, kind)
        if users is not None:
            linux.unshare("cgroup")
        act_as_root(self._ids)
        try:
            rootfs.enter(root, pod.shm, command, own_network=users is not None, own_cgroup=cgroup is not None)
        except OSError as error:
            raise Refusal("start", f"error during container init: {describe(error)}") from None
        commands.take_streams(request, command, own_devices=True)
        user = self._find_user(root, privileges)
        if users is not None and user:
            if self._joins_pod_users(root):
                linux.setns(users, "user")
            if not self._ids.several and (user.uid or user.gid or not root["layers"]):
                commands.renumber(user)
            if "SYS_ADMIN" in privileges["capabilities"] and root["layers"]:
                linux.unshare("mnt")  # so that it may mount, and yet cannot undo a mount that was made above
        if report:
            socket.send_fds(report, [b"."], [linux.open_namespace("mnt")])
        self._execute(request, root, privileges, command, user)

    def _joins_pod_users(self, root: Root) -> bool:
        """A view of the machine's files stays in the helper's user namespace, where their owners have ids."""
        return bool(root["layers"]) or not self._ids.several

    def _large_ids(self, privileges: Privileges) -> tuple[int, ...]:
        """Those out of range that the spec asks for, as OpenShift's charts do, if each has a stand-in to itself."""
        named = [int(each) for each in (privileges["user"], privileges["group"]) if each.isdecimal()]
        wanted = sorted({*named, *privileges["groups"]})
        stand_ins = set(map(self._ids.stand_in, wanted))
        if len(stand_ins) < len(wanted) or max(stand_ins, default=0) >= self._ids.size:
            return ()
        return tuple(each for each in wanted if each >= self._ids.size)

    def _find_user(self, root: Root, privileges: Privileges) -> commands.User | None:
        """None in the process runtime, where every container runs as kubette's own user."""
        if self._sandboxes.users is None:
            return None
        user, ids = commands.find_user(privileges), self._ids
        if not ids.several:
            return user
        if (highest := max({0, user.uid, *user.groups}.difference(self._large_ids(privileges)))) >= ids.size:
            raise Refusal("config", f"the id {highest} is out of range: containers have ids up to {ids.size - 1}")
        if self._joins_pod_users(root):
            return user
        # In the helper's own user namespace, a large id may be one of the machine's.
        return commands.User(
            ids.stand_in(user.uid), ids.stand_in(user.gid), [*map(ids.stand_in, user.groups)], user.home
        )

    def _execute(
        self, request: Request, root: Root, privileges: Privileges, command: Command, user: commands.User | None
    ) -> None:
        kept = []
        if user and not root["layers"]:
            # Whatever its user, it must read the working copy. It gets nothing with which to become the files' owner.
            privileges = {**privileges, "capabilities": [], "no_new_privileges": True}
            kept = ["DAC_READ_SEARCH"]
        commands.drop_privileges(privileges, user if self._ids.several else None, kept)
        commands.execute(request, command, user.home if user else "/")

    def _exec(self, request: Request, name: str, command: Command) -> None:
        container = self._running(name)

        def work() -> None:
            kinds = [kind for kind in linux.NAMESPACES if kind != "pid" and _differs(kind, pid)]
            if container.cgroup:
                container.cgroup.join()
            act_as_root(self._ids)
            forbid_imports()
            linux.setns(pidfd, *kinds)
            commands.take_streams(request, command, own_devices=True)
            self._execute(
                request,
                container.root,
                container.privileges,
                command,
                self._find_user(container.root, container.privileges),
            )

        with linux.closing(linux.pidfd_open(pid := container.main.pid)) as pidfd:
            child = self._fork(request, pidfd, work, [pidfd])
        container.commands.add(child.pid)
        child.on_exit.append(lambda: container.commands.discard(child.pid))

    def _limit_memory(self, request: Request, name: str, limit: int) -> None:
        self._set_limit(name, limit)
        request.answer()

    def _set_limit(self, name: str, limit: int) -> None:
        container = self._running(name)
        self._limits.pop(name, None)
        if container.cgroup:
            container.cgroup.limit_memory(limit)
        elif limit:
            self._limits[name] = Limit(limit, container.processes, container.kill_for_memory)

    def _try_overlay(self, request: Request, folder: str) -> None:
        def work() -> None:
            act_as_root(self._ids)
            linux.unshare("mnt")
            for name in ("lower", "root"):
                os.makedirs(f"{folder}/{name}")
            rootfs.mount_overlay(folder, [f"{folder}/lower"])
            request.answer()

        request.fork(work)


def _differs(kind: str, pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


def _kill_remains(report: socket.socket) -> None:
    """Kills every process in the mount namespace that the container sent when it started."""
    with report:
        report.setblocking(False)
        fds = socket.recv_fds(report, 1, 1)[1]
    for fd in fds:
        with linux.closing(fd):
            killed: set[int] = set()
            while found := _members(os.fstat(fd)) - killed:  # again, for those that were forked meanwhile
                for pid in found:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                killed |= found


def _members(namespace: os.stat_result) -> set[int]:
    members = set()
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(f"/proc/{name}/ns/mnt"), namespace):
                members.add(int(name))
    return members
