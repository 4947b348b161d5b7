"""A container's securityContext laid over its pod's, and what a kubelet refuses in either."""

from __future__ import annotations

from kubette.api import types
from kubette.api.errors import quote
from kubette.api.objects import Obj, name_of, namespace_of, uid_of
from kubette.api.types import Pod
from kubette.node.runtimes import cri

SAFE_SYSCTLS = frozenset(
    {
        "kernel.shm_rmid_forced",
        "net.ipv4.ip_local_port_range",
        "net.ipv4.ip_local_reserved_ports",
        "net.ipv4.ip_unprivileged_port_start",
        "net.ipv4.ping_group_range",
        "net.ipv4.tcp_fin_timeout",
        "net.ipv4.tcp_keepalive_intvl",
        "net.ipv4.tcp_keepalive_probes",
        "net.ipv4.tcp_keepalive_time",
        "net.ipv4.tcp_rmem",
        "net.ipv4.tcp_syncookies",
        "net.ipv4.tcp_wmem",
    }
)


def describe(pod: Pod) -> str:
    """As a kubelet names a pod in its messages."""
    return f"{name_of(pod)}_{namespace_of(pod)}({uid_of(pod)})"


def forbidden_sysctl(pod: Pod) -> str | None:
    for sysctl in pod["spec"].get("securityContext", {}).get("sysctls", ()):
        if (name := sysctl["name"].replace("/", ".")) not in SAFE_SYSCTLS:
            return f"forbidden sysctl: {quote(name)} not allowlisted"
    return None


def _effective(pod: Pod, container: types.Container) -> Obj:
    return {**pod["spec"].get("securityContext", {}), **container.get("securityContext", {})}


def check_non_root(pod: Pod, container: types.Container, image_user: str | None = None) -> None:
    """Raises `ContainerWaiting` if runAsNonRoot is broken. With no `image_user`, only the spec is judged."""
    context = _effective(pod, container)
    if not context.get("runAsNonRoot") or context.get("runAsUser"):
        return
    user = (image_user or "").partition(":")[0] or "0"
    if "runAsUser" in context:
        problem = "container's runAsUser breaks non-root policy"
    elif image_user is None:
        return
    elif not user.isdecimal():
        problem = f"container has runAsNonRoot and image has non-numeric user ({user}), cannot verify user is non-root"
    elif int(user) == 0:
        problem = "container has runAsNonRoot and image will run as root"
    else:
        return
    where = f"(pod: {quote(describe(pod))}, container: {container['name']})"
    raise cri.ContainerWaiting("CreateContainerConfigError", f"{problem} {where}")


def security_of(pod: Pod, container: types.Container, image_user: str) -> cri.Security:
    context = _effective(pod, container)
    user, _, group = image_user.partition(":")
    if "runAsUser" in context:
        user, group = str(context["runAsUser"]), ""
    fs_group = [context["fsGroup"]] if "fsGroup" in context else []
    capabilities = context.get("capabilities", {})
    return cri.Security(
        user=user,
        group=str(context.get("runAsGroup", group)),
        supplemental_groups=[*fs_group, *context.get("supplementalGroups", ())],
        image_groups=context.get("supplementalGroupsPolicy") != "Strict",
        add_capabilities=capabilities.get("add", ()),
        drop_capabilities=capabilities.get("drop", ()),
        privileged=context.get("privileged", False),
        read_only_root=context.get("readOnlyRootFilesystem", False),
        no_new_privileges=context.get("allowPrivilegeEscalation") is False,
        seccomp=context.get("seccompProfile", {}).get("type", "Unconfined"),
    )
