"""Validates security contexts, and the limits that host namespaces and operating systems put on them."""

import re

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig
from kubette.kinds.core.pod.walking import containers_with_paths
from kubette.registry import checks
from kubette.registry.checks import MAX_INT32, Errors

_SYSCTL = r"^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$"
_IPC_SYSCTLS = {"kernel.sem", "kernel.shm", "kernel.msg", "kernel.shm_rmid_forced"} | {
    f"kernel.{name}" for name in ("shmall", "shmmax", "shmmni", "msgmax", "msgmnb", "msgmni")
}
_PROFILE_TYPES = ("Localhost", "RuntimeDefault", "Unconfined")
_NOT_ON_WINDOWS = ("appArmorProfile", "seLinuxOptions", "seccompProfile", "runAsUser", "runAsGroup")
_POD_NOT_ON_WINDOWS = (
    *_NOT_ON_WINDOWS,
    *("fsGroup", "fsGroupChangePolicy", "sysctls", "supplementalGroups", "supplementalGroupsPolicy"),
    "seLinuxChangePolicy",
)
_CONTAINER_NOT_ON_WINDOWS = (
    *_NOT_ON_WINDOWS,
    *("capabilities", "readOnlyRootFilesystem", "privileged", "allowPrivilegeEscalation", "procMount"),
)
_NETBIOS = r'[^\\/:\*\?"<>|\.][^\\/:\*\?"<>|]{0,14}'
_DNS_PART = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"


def validate_container_context(context: Obj, path: str) -> Errors:
    yield from _validate_shared(context, path)
    yield from checks.one_of(context.get("procMount"), ("Default", "Unmasked"), f"{path}.procMount")
    if context.get("allowPrivilegeEscalation") is False:
        refusal = "cannot set `allowPrivilegeEscalation` to false and"
        if context.get("privileged"):
            yield FieldError.invalid(path, context, f"{refusal} `privileged` to true")
        if "CAP_SYS_ADMIN" in context.get("capabilities", EMPTY).get("add", ()):
            yield FieldError.invalid(path, context, f"{refusal} `capabilities.Add` CAP_SYS_ADMIN")


def validate_pod_context(spec: Obj, path: str) -> Errors:
    context, at = spec["securityContext"], f"{path}.securityContext"
    if spec.get("shareProcessNamespace") and "hostPID" in spec:
        why = "ShareProcessNamespace and HostPID cannot both be enabled"
        yield FieldError.invalid(f"{at}.shareProcessNamespace", True, why)
    if not context:
        return
    yield from _validate_shared(context, at)
    yield from checks.in_range(context.get("fsGroup"), 0, MAX_INT32, f"{at}.fsGroup")
    for group, group_path in checks.items(context, "supplementalGroups", at):
        yield from checks.in_range(group, 0, MAX_INT32, group_path)
    for key, choices in (
        ("fsGroupChangePolicy", ("Always", "OnRootMismatch")),
        ("supplementalGroupsPolicy", ("Merge", "Strict")),
        ("seLinuxChangePolicy", ("Recursive",)),
    ):
        yield from checks.one_of(context.get(key), choices, f"{at}.{key}")
    seen: set[str] = set()
    for sysctl, sysctl_path in checks.items(context, "sysctls", at):
        yield from _validate_sysctl(sysctl["name"], spec, seen, f"{sysctl_path}.name")


def _validate_sysctl(name: str, spec: Obj, seen: set[str], path: str) -> Errors:
    if not name:
        yield FieldError.required(path)
    elif len(name) > 253 or not re.fullmatch(_SYSCTL, name):
        yield FieldError.invalid(path, name, f"must have at most 253 characters and match regex {_SYSCTL}")
    else:
        yield from checks.unique(name, seen, path)
    dotted = name.translate(str.maketrans("./", "/.")) if re.match(r"[^.]*/", name) else name
    if "hostNetwork" in spec and dotted.startswith("net."):
        yield FieldError.invalid(path, name, "may not be specified when 'hostNetwork' is true")
    elif "hostIPC" in spec and (dotted in _IPC_SYSCTLS or dotted.startswith("fs.mqueue.")):
        yield FieldError.invalid(path, name, "may not be specified when 'hostIPC' is true")


def _validate_shared(context: Obj, path: str) -> Errors:
    for key in ("runAsUser", "runAsGroup"):
        yield from checks.in_range(context.get(key), 0, MAX_INT32, f"{path}.{key}")
    if "seccompProfile" in context:
        yield from _validate_seccomp(context["seccompProfile"], f"{path}.seccompProfile")
    if "appArmorProfile" in context:
        yield from validate_app_armor(context["appArmorProfile"], f"{path}.appArmorProfile")
    if "windowsOptions" in context:
        yield from _validate_windows_options(context["windowsOptions"], f"{path}.windowsOptions")


def _validate_seccomp(profile: Obj, path: str) -> Errors:
    at, file = f"{path}.localhostProfile", profile.get("localhostProfile")
    if not profile["type"]:
        yield FieldError.required(f"{path}.type", "type is required when seccompProfile is set")
    yield from checks.one_of(profile["type"] or None, _PROFILE_TYPES, f"{path}.type")
    if profile["type"] != "Localhost":
        if file is not None:
            yield FieldError.invalid(at, profile, "can only be set when seccomp type is Localhost")
    elif file is None:
        yield FieldError.required(at, "must be set when seccomp type is Localhost")
    else:
        yield from checks.descending_path(file, at)


def validate_app_armor(profile: Obj, path: str) -> Errors:
    at, name = f"{path}.localhostProfile", profile.get("localhostProfile")
    if not profile["type"]:
        yield FieldError.required(f"{path}.type", "type is required when appArmorProfile is set")
    elif profile["type"] != "Localhost":
        yield from checks.one_of(profile["type"], _PROFILE_TYPES, f"{path}.type")
        if name is not None and profile["type"] in _PROFILE_TYPES:
            yield FieldError.invalid(at, name, "can only be set when AppArmor type is Localhost")
    elif not name:
        yield FieldError.required(at, "must be set when AppArmor type is Localhost")
    else:
        if name != name.strip():
            yield FieldError.invalid(at, name, "must not be padded with whitespace")
        yield from checks.max_bytes(name, 4095, at)


def _validate_windows_options(options: Obj, path: str) -> Errors:
    yield from checks.follows(
        names.dns_subdomain, options.get("gmsaCredentialSpecName"), f"{path}.gmsaCredentialSpecName"
    )
    if (credentials := options.get("gmsaCredentialSpec")) is not None and not 0 < len(credentials.encode()) <= 64 << 10:
        why = "size must be under 64 KiB" if credentials else "cannot be an empty string"
        yield FieldError.invalid(f"{path}.gmsaCredentialSpec", credentials, f"gmsaCredentialSpec {why}")
    yield from checks.follows(_windows_user_name, options.get("runAsUserName"), f"{path}.runAsUserName")


def _windows_user_name(name: str) -> list[str]:
    domain, separator, user = name.rpartition("\\")
    if not name:
        return ["runAsUserName cannot be an empty string"]
    if re.search(r"[\x00-\x1f\x7f]", name):
        return ["runAsUserName cannot contain control characters"]
    if "\\" in domain:
        return ["runAsUserName cannot contain more than one backslash"]
    known_form = re.fullmatch(_NETBIOS, domain) or re.fullmatch(rf"{_DNS_PART}(?:\.{_DNS_PART})*", domain[:1024])
    faults = (
        (len(domain) >= 256, "Domain length must be under 256 characters"),
        (separator and not known_form, "Domain doesn't match the NetBios nor the DNS format"),
        (not user, "User cannot be empty"),
        (len(user) > 104, "User length must not be longer than 104 characters"),
        (user and not user.strip(". "), "User cannot contain only periods or spaces"),
        (re.search(r'["/\\:;|=,+*?<>@\[\]]', user), r'User cannot contain the following characters: "/\:;|=,+*?<>@[]'),
    )
    return [f"runAsUserName's {text}" for found, text in faults if found]


def validate_isolation(spec: Obj, path: str) -> Errors:
    """What the pod's user namespace, its Windows host processes and its operating system demand of its parts."""
    containers = list(containers_with_paths(spec, path))
    if spec.get("hostUsers", True):
        for container, at in containers:
            if container.get("securityContext", EMPTY).get("procMount") == "Unmasked":
                why = "`hostUsers` must be false to use `Unmasked`"
                yield FieldError.invalid(f"{at}.securityContext.procMount", "Unmasked", why)
    else:
        refused = [f"{path}.{key}" for key in ("hostNetwork", "HostPID", "HostIPC") if f"h{key[1:]}" in spec]
        refused += [f"{at}.volumeDevices" for container, at in containers if "volumeDevices" in container]
        yield from (FieldError.forbidden(field, "when `hostUsers` is false") for field in refused)
    yield from _validate_host_processes(spec, containers, path)
    if "os" in spec:
        yield from _validate_system(spec, containers, path)


def _validate_host_processes(spec: Obj, containers: list[tuple[Obj, str]], path: str) -> Errors:
    setting = ("securityContext", "windowsOptions", "hostProcess")
    default, count = dig(spec, *setting), 0
    for container, at in containers:
        own = dig(container, *setting)
        if own is not None and default is not None and own != default:
            why = f"pod hostProcess value must be identical if both are specified, was {str(default).lower()}"
            yield FieldError.invalid(".".join((at, *setting)), own, why)
        count += bool(default if own is None else own)
    if 0 < count < len(containers):
        why = "If pod contains any hostProcess containers then all containers must be HostProcess containers"
        yield FieldError.invalid(path, "", why)
    if count and "hostNetwork" not in spec:
        why = "hostNetwork must be true if pod contains any hostProcess containers"
        yield FieldError.invalid(f"{path}.hostNetwork", False, why)


def _validate_system(spec: Obj, containers: list[tuple[Obj, str]], path: str) -> Errors:
    system = spec["os"]["name"]
    if not system:
        yield FieldError.required(f"{path}.os.name")
    yield from checks.one_of(system or None, ("linux", "windows"), f"{path}.os")
    if system == "windows":
        why = "cannot be set for a windows pod"
        for key in ("hostUsers", "hostPID", "hostIPC", "shareProcessNamespace"):
            if key in spec:
                yield FieldError.forbidden(f"{path}.{key}", why)
    else:
        why = "windows options cannot be set for a linux pod"
    for holder, at in ((spec, path), *containers):
        on_windows = _POD_NOT_ON_WINDOWS if holder is spec else _CONTAINER_NOT_ON_WINDOWS
        for key in {"windows": on_windows, "linux": ("windowsOptions",)}.get(system, ()):
            if key in holder.get("securityContext", EMPTY):
                yield FieldError.forbidden(f"{at}.securityContext.{key}", why)
