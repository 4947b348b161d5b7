"""The Pod Security Standards: what the baseline and restricted levels forbid, in each version."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubette.api.errors import quote
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.pods import APP_ARMOR_PREFIX, HOOKS, POD_SECCOMP, PROBES, SECCOMP_PREFIX, containers_of

LATEST = 1 << 30
_DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
# Each with the minor version that first allowed it.
_SE_LINUX_TYPES = {"container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_SYSCTLS = {"kernel.shm_rmid_forced": 0} | {
    f"net.ipv4.{name}": since
    for since, names in (
        (0, ("ip_local_port_range", "tcp_syncookies", "ping_group_range", "ip_unprivileged_port_start")),
        (27, ("ip_local_reserved_ports",)),
        (29, ("tcp_keepalive_time", "tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes")),
        (32, ("tcp_rmem", "tcp_wmem")),
    )
    for name in names
}
_SAFE_VOLUMES = {
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "persistentVolumeClaim", "projected", "secret"),
}
_CONFINING = ("RuntimeDefault", "Localhost")

Violations = Iterator[tuple[str, str]]  # a short reason, and its details
Found = Sequence[tuple[str | None, Any]]  # a container's name, or None for the pod, with an offending value


@dataclass
class _Pod:
    annotations: Mapping[str, str]
    spec: Obj
    containers: Sequence[Obj]
    version: int

    def setting(self, *path: str) -> Found:
        """Each security context of the pod or its containers that sets this field."""
        holders = [(None, self.spec), *((container["name"], container) for container in self.containers)]
        return [
            (name, value) for name, holder in holders if (value := dig(holder, "securityContext", *path)) is not None
        ]

    def lacking(self, *path: str) -> Found:
        return [(each["name"], None) for each in self.containers if dig(each, "securityContext", *path) is None]

    @property
    def exempt_as_windows(self) -> bool:
        return self.version >= 25 and dig(self.spec, "os", "name") == "windows"


def violations(annotations: Mapping[str, str], spec: Obj, level: str, version: int) -> list[tuple[str, str]]:
    pod = _Pod(annotations, spec, containers_of(spec), version)
    checks = list(_BASELINE)
    if level == "restricted":
        in_force = [(check, replaced) for check, since, replaced in _RESTRICTED if version >= since]
        checks = [check for check in checks if all(check is not replaced for _, replaced in in_force)]
        checks += [check for check, _ in in_force]
    return [violation for check in checks for violation in check(pod)]


def _quoted(values: Iterable[str]) -> str:
    return ", ".join(f'"{value}"' for value in values)


def _counted(noun: str, items: Sequence[object]) -> str:
    return noun if len(items) == 1 else f"{noun}s"


def _who(found: Found) -> str:
    names = list(dict.fromkeys(name for name, _ in found if name is not None))
    parts = ["pod"] if any(name is None for name, _ in found) else []
    return " and ".join([*parts, f"{_counted('container', names)} {_quoted(names)}"] if names else parts)


def _values(found: Found) -> list[str]:
    return sorted({str(value) for _, value in found})


def _use(found: Found) -> str:
    return "uses" if len({name for name, _ in found}) == 1 else "use"


def _app_armor(pod: _Pod) -> Violations:
    found = [(name, kind) for name, kind in pod.setting("appArmorProfile", "type") if kind not in _CONFINING]
    annotated = sorted(
        f"{key}={quote(value)}"
        for key, value in pod.annotations.items()
        if key.startswith(APP_ARMOR_PREFIX)
        and value not in ("", "runtime/default")
        and not value.startswith("localhost/")
    )
    if values := [*_values(found), *annotated]:
        setters = " and ".join(filter(None, (_who(found), _counted("annotation", annotated) if annotated else "")))
        yield (
            _counted("forbidden AppArmor profile", values),
            f"{setters} must not set AppArmor profile type to {_quoted(values)}",
        )


def _added_capabilities(pod: _Pod, allowed: set[str]) -> str:
    found = [
        (name, each) for name, added in pod.setting("capabilities", "add") for each in added if each not in allowed
    ]
    return (
        f"{_who(found)} must not include {_quoted(_values(found))} in securityContext.capabilities.add" if found else ""
    )


def _default_capabilities(pod: _Pod) -> Violations:
    if detail := _added_capabilities(pod, _DEFAULT_CAPABILITIES):
        yield "non-default capabilities", detail


def _host_namespaces(pod: _Pod) -> Violations:
    if shared := [f"{key}=true" for key in ("hostNetwork", "hostPID", "hostIPC") if key in pod.spec]:
        yield "host namespaces", ", ".join(shared)


def _host_paths(pod: _Pod) -> Violations:
    if names := [volume["name"] for volume in pod.spec.get("volumes", ()) if "hostPath" in volume]:
        yield "hostPath volumes", f"{_counted('volume', names)} {_quoted(names)}"


def _host_ports(pod: _Pod) -> Violations:
    found = [
        (each["name"], port["hostPort"])
        for each in pod.containers
        for port in each.get("ports", ())
        if "hostPort" in port
    ]
    if ports := _values(found):
        yield "hostPort", f"{_who(found)} {_use(found)} {_counted('hostPort', ports)} {', '.join(ports)}"


def _probe_hosts(pod: _Pod) -> Violations:
    found = sorted(
        (container["name"], host)
        for container in (pod.containers if pod.version >= 34 else ())
        for handler in (*map(container.get, PROBES), *map(container.get("lifecycle", EMPTY).get, HOOKS))
        for action in ("httpGet", "tcpSocket")
        if (host := dig(handler, action, "host"))
    )
    if hosts := _values(found):
        reason = "probe or lifecycle host"
        yield reason, f"{_who(found)} {_use(found)} {_counted(reason, hosts)} {_quoted(hosts)}"


def _forbidding_true(*path: str) -> Callable[[_Pod], Violations]:
    def check(pod: _Pod) -> Violations:
        if found := [entry for entry in pod.setting(*path) if entry[1]]:
            yield path[-1], f"{_who(found)} must not set securityContext.{'.'.join(path)}=true"

    return check


def _proc_mount(pod: _Pod) -> Violations:
    if found := [entry for entry in pod.setting("procMount") if entry[1] != "Default"]:
        yield "procMount", f"{_who(found)} must not set securityContext.procMount to {_quoted(_values(found))}"


def _se_linux(pod: _Pod) -> Violations:
    def is_forbidden(options: Obj) -> bool:
        return "type" in options and _SE_LINUX_TYPES.get(options["type"], LATEST + 1) > pod.version

    found = [
        (name, each)
        for name, each in pod.setting("seLinuxOptions")
        if is_forbidden(each) or "user" in each or "role" in each
    ]
    if found:
        types = sorted({options["type"] for _, options in found if is_forbidden(options)})
        faults = [f"{_counted('type', types)} {_quoted(types)}"] if types else []
        faults += [f"{key} may not be set" for key in ("user", "role") if any(key in options for _, options in found)]
        yield "seLinuxOptions", f"{_who(found)} set forbidden securityContext.seLinuxOptions: {'; '.join(faults)}"


def _seccomp_not_unconfined(pod: _Pod) -> Violations:
    if pod.version < 19:
        keys = {POD_SECCOMP, *(SECCOMP_PREFIX + container["name"] for container in pod.containers)}
        if annotated := sorted(
            f"{key}={quote(value)}"
            for key, value in pod.annotations.items()
            if key in keys and value not in ("runtime/default", "docker/default") and not value.startswith("localhost/")
        ):
            yield "seccompProfile", f"forbidden {_counted('annotation', annotated)} {', '.join(annotated)}"
    elif found := [entry for entry in pod.setting("seccompProfile", "type") if entry[1] not in _CONFINING]:
        yield (
            "seccompProfile",
            f"{_who(found)} must not set securityContext.seccompProfile.type to {_quoted(_values(found))}",
        )


def _sysctls(pod: _Pod) -> Violations:
    names = (sysctl["name"] for sysctl in pod.spec["securityContext"].get("sysctls", ()))
    if forbidden := [name for name in names if _SYSCTLS.get(name, LATEST + 1) > pod.version]:
        yield "forbidden sysctls", ", ".join(forbidden)


def _no_escalation(pod: _Pod) -> Violations:
    key = "allowPrivilegeEscalation"
    found = [(each["name"], None) for each in pod.containers if dig(each, "securityContext", key) is not False]
    if found and not pod.exempt_as_windows:
        yield f"{key} != false", f"{_who(found)} must set securityContext.{key}=false"


def _no_capabilities(pod: _Pod) -> Violations:
    keeping = [
        (each["name"], None)
        for each in pod.containers
        if "ALL" not in (dig(each, "securityContext", "capabilities", "drop") or ())
    ]
    undropped = f'{_who(keeping)} must set securityContext.capabilities.drop=["ALL"]' if keeping else ""
    details = list(filter(None, (undropped, _added_capabilities(pod, {"NET_BIND_SERVICE"}))))
    if details and not pod.exempt_as_windows:
        yield "unrestricted capabilities", "; ".join(details)


def _safe_volumes(pod: _Pod) -> Violations:
    found = [
        (volume["name"], key)
        for volume in pod.spec.get("volumes", ())
        for key in volume
        if key != "name" and key not in _SAFE_VOLUMES
    ]
    if types := _values(found):
        users = f"{_counted('volume', found)} {_quoted(name for name, _ in found)} {_use(found)}"
        yield "restricted volume types", f"{users} {_counted('restricted volume type', types)} {_quoted(types)}"


def _non_root(pod: _Pod) -> Violations:
    reason, field = "runAsNonRoot != true", "securityContext.runAsNonRoot"
    if found := [entry for entry in pod.setting("runAsNonRoot") if not entry[1]]:
        yield reason, f"{_who(found)} must not set {field}=false"
    elif "runAsNonRoot" not in pod.spec["securityContext"] and (found := list(pod.lacking("runAsNonRoot"))):
        yield reason, f"pod or {_who(found)} must set {field}=true"


def _non_root_user(pod: _Pod) -> Violations:
    if found := [entry for entry in pod.setting("runAsUser") if entry[1] == 0]:
        yield "runAsUser=0", f"{_who(found)} must not set runAsUser=0"


def _seccomp_required(pod: _Pod) -> Violations:
    if pod.exempt_as_windows:
        return
    if unconfined := list(_seccomp_not_unconfined(pod)):
        yield from unconfined
    elif "seccompProfile" not in pod.spec["securityContext"] and (found := pod.lacking("seccompProfile")):
        demand = 'must set securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost"'
        yield "seccompProfile", f"pod or {_who(found)} {demand}"


Check = Callable[[_Pod], Violations]
_BASELINE: Sequence[Check] = (
    *(_app_armor, _default_capabilities, _host_namespaces, _host_paths, _host_ports, _probe_hosts),
    *(_forbidding_true("privileged"), _proc_mount, _se_linux, _seccomp_not_unconfined, _sysctls),
    _forbidding_true("windowsOptions", "hostProcess"),
)
# Each with the minor version that introduced it, and the baseline check that it replaces.
_RESTRICTED: Sequence[tuple[Check, int, Check | None]] = (
    (_no_escalation, 8, None),
    (_no_capabilities, 22, _default_capabilities),
    (_safe_volumes, 0, _host_paths),
    (_non_root, 0, None),
    (_non_root_user, 23, None),
    (_seccomp_required, 19, _seccomp_not_unconfined),
)
