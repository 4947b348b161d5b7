"""Reads a kubeconfig, or a pod's own credentials, into a `Connection`. No file is read unless it is named."""

from __future__ import annotations

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from kubette.api.errors import InputError
from kubette.client.tls import client_context
from kubette.formats.files import read_documents, read_text

T = TypeVar("T")
SERVICE_ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


class _Variable(msgspec.Struct):
    name: str
    value: str


class ExecPlugin(msgspec.Struct, rename="camel"):
    """A program that prints credentials."""

    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


@dataclass(frozen=True)
class Connection:
    server: str
    ca: str = field(default="", repr=False)  # PEM; without it the system's are trusted
    token: str = field(default="", repr=False)
    token_file: Path | None = None  # read again now and then, since its token is rotated
    identity: str = field(default="", repr=False)  # a client certificate and its key, in PEM
    identity_files: tuple[Path, Path] | None = None  # where those two came from, since they are rotated too
    plugin: ExecPlugin | None = field(default=None, repr=False)
    insecure: bool = False
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    namespace: str = "default"
    headers: Sequence[tuple[str, str]] = ()  # for impersonation


class _Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class _User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: ExecPlugin | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: Any = None
    password: str = ""


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


def load_connection(path: str | os.PathLike[str] | None, context: str | None = None) -> Connection:
    """With no path, the connection of the pod that this runs in. Raises `InputError`."""
    if path is None:
        return _in_cluster()
    # Like KUBECONFIG, the path may list several files.
    paths = [path] if os.path.exists(path) else os.fspath(path).split(os.pathsep)
    config = _Merged()
    for each in [each for each in paths if os.path.exists(each)] or [path]:
        config.add(each)
    try:
        return _from_config(config, context)
    except ValueError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None


def default_connection(context: str | None = None) -> Connection:
    """Looks where kubectl does: in the files of KUBECONFIG, or else in ~/.kube/config, or else in the pod."""
    if listed := os.environ.get("KUBECONFIG"):
        return load_connection(listed, context)
    path = os.path.expanduser("~/.kube/config")
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not context and not os.path.exists(path)
    return load_connection(None if in_pod else path, context)


class _Merged:
    """As in kubectl, the first file that sets the current context, or has an entry of some name, wins."""

    def __init__(self) -> None:
        self.current_context = ""
        self._entries: dict[str, dict[str, tuple[Any, Path]]] = {"context": {}, "cluster": {}, "user": {}}

    def add(self, path: str | os.PathLike[str]) -> None:
        documents = read_documents(path)
        if not isinstance(config := documents[0].value if documents else {}, dict):
            raise InputError(f"{os.fspath(path)}: this is not a kubeconfig")
        self.current_context = self.current_context or str(config.get("current-context") or "")
        for section, known in self._entries.items():
            for entry in entries if isinstance(entries := config.get(f"{section}s"), list) else ():
                if isinstance(entry, dict):
                    known.setdefault(str(entry.get("name")), (entry.get(section) or {}, Path(path).absolute().parent))

    def entry(self, section: str, name: str, shape: type[T]) -> tuple[T, Path]:
        """With the folder of its file, to which its paths are relative."""
        if name not in (known := self._entries[section]):
            raise ValueError(f'there is no {section} "{name}" (it has: {", ".join(known) or "none"})')
        fields, folder = known[name]
        given = {key: fields[key] for key in fields if fields[key] is not None} if type(fields) is dict else fields
        try:
            return msgspec.convert(given, shape), folder
        except msgspec.ValidationError as error:
            raise ValueError(f'{section} "{name}": {error}') from None


def _in_cluster() -> Connection:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise InputError("no kubeconfig was given, and this is not a pod: KUBERNETES_SERVICE_HOST and _PORT are unset")
    # Where the process runtime cannot mount a pod's volumes, it says under which folder they are.
    folder = Path(os.environ.get("KUBETTE_ROOT", "") + SERVICE_ACCOUNT_FOLDER)
    namespace = folder / "namespace"
    return Connection(
        f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        ca=read_text(folder / "ca.crt"),
        token=read_text(folder / "token").strip(),
        token_file=folder / "token",
        namespace=read_text(namespace).strip() if namespace.exists() else "default",
    )


def _from_config(config: _Merged, context_name: str | None) -> Connection:
    if not (name := context_name or config.current_context):
        raise ValueError("it has no current-context, and no context was named")
    context, _ = config.entry("context", name, _Context)
    cluster, cluster_folder = config.entry("cluster", context.cluster, _Cluster)
    user, folder = config.entry("user", context.user, _User) if context.user else (_User(), cluster_folder)
    if user.auth_provider or user.password:
        raise ValueError(f'user "{context.user}": use a token, a certificate or an exec plugin; no other is supported')

    def pem(key: str, data: str, file: str, folder: Path = folder) -> str:
        try:
            return base64.b64decode(data).decode() if data else read_text(folder / file) if file else ""
        except ValueError:
            raise ValueError(f"{key}-data is not PEM in base64") from None

    ca = pem("certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority, cluster_folder)
    certificate = pem("client-certificate", user.client_certificate_data, user.client_certificate)
    key = pem("client-key", user.client_key_data, user.client_key)
    if bool(certificate) != bool(key):
        raise ValueError(f'user "{context.user}" needs both a client certificate and its key')
    if ca and cluster.insecure_skip_tls_verify:
        raise ValueError(f'cluster "{context.cluster}" has both a certificate authority and insecure-skip-tls-verify')
    identity = f"{certificate}\n{key}" if key else ""
    client_context(ca, identity, insecure=cluster.insecure_skip_tls_verify)  # to refuse bad PEM now
    in_files = identity and not (user.client_certificate_data or user.client_key_data)
    token_file = folder / user.token_file if user.token_file else None
    connection = Connection(
        _server_url(cluster.server),
        ca=ca,
        token=(read_text(token_file) if token_file else user.token).strip(),
        token_file=token_file,
        identity=identity,
        identity_files=(folder / user.client_certificate, folder / user.client_key) if in_files else None,
        plugin=_plugin(user.exec, folder) if user.exec else None,
        insecure=cluster.insecure_skip_tls_verify,
        server_name=cluster.tls_server_name,
        proxy=cluster.proxy_url,
        namespace=context.namespace or "default",
        headers=_impersonation(user),
    )
    if not all(text.isprintable() for text in (connection.token, *(value for _, value in connection.headers))):
        raise ValueError(f'user "{context.user}" has a control character in its token or its impersonation')
    return connection


def _server_url(server: str) -> str:
    url = server if "://" in server else f"https://{server}"
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f'the server "{server}" is not an http or https URL')
    return url.rstrip("/")


def _plugin(plugin: ExecPlugin, folder: Path) -> ExecPlugin:
    if plugin.api_version not in EXEC_VERSIONS:
        raise ValueError(f"the exec plugin's apiVersion must be one of {', '.join(EXEC_VERSIONS)}")
    if plugin.interactive_mode == "Always":
        raise ValueError("the exec plugin needs a terminal (interactiveMode: Always), and is never given one")
    # A bare name is looked up on PATH, and anything else is relative to the kubeconfig.
    command = str(folder / plugin.command) if os.sep in plugin.command else plugin.command
    return msgspec.structs.replace(plugin, command=command)


def _impersonation(user: _User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]
