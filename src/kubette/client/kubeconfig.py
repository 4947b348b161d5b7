"""Reads a kubeconfig, or a pod's own credentials, into a `Connection`. No file is read unless it is named."""

from __future__ import annotations

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import Obj
from kubette.client.tls import client_context
from kubette.formats.files import read_documents, read_text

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
    authority: str = field(default="", repr=False)  # PEM; without it the system's are trusted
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
    documents = read_documents(path)
    try:
        if not documents or not isinstance(documents[0].value, dict):
            raise ValueError("this is not a kubeconfig")
        return _from_config(documents[0].value, context, Path(path).absolute().parent)
    except ValueError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None


def _in_cluster() -> Connection:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise InputError("no kubeconfig was given, and this is not a pod: KUBERNETES_SERVICE_HOST and _PORT are unset")
    # Where the process runtime cannot mount a pod's volumes, it says under which folder they are.
    folder = Path(os.environ.get("KUBETTE_ROOT", "") + SERVICE_ACCOUNT_FOLDER)
    namespace = folder / "namespace"
    return Connection(
        f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        authority=read_text(folder / "ca.crt"),
        token=read_text(folder / "token").strip(),
        token_file=folder / "token",
        namespace=read_text(namespace).strip() if namespace.exists() else "default",
    )


def _entry(config: Obj, section: str, name: str, shape: Any) -> Any:
    entries = config.get(f"{section}s")
    named = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    for entry in named:
        if str(entry.get("name")) == name:
            fields = entry.get(section) or {}
            given = {key: fields[key] for key in fields if fields[key] is not None} if type(fields) is dict else fields
            try:
                return msgspec.convert(given, shape)
            except msgspec.ValidationError as error:
                raise ValueError(f'{section} "{name}": {error}') from None
    known = ", ".join(str(entry.get("name")) for entry in named) or "none"
    raise ValueError(f'there is no {section} "{name}" (it has: {known})')


def _from_config(config: Obj, context_name: str | None, folder: Path) -> Connection:
    if not (name := context_name or config.get("current-context")):
        raise ValueError("it has no current-context, and no context was named")
    context: _Context = _entry(config, "context", str(name), _Context)
    cluster: _Cluster = _entry(config, "cluster", context.cluster, _Cluster)
    user: _User = _entry(config, "user", context.user, _User) if context.user else _User()
    if user.auth_provider or user.password:
        raise ValueError(f'user "{context.user}": use a token, a certificate or an exec plugin; no other is supported')

    def pem(key: str, data: str, file: str) -> str:
        try:
            return base64.b64decode(data).decode() if data else read_text(folder / file) if file else ""
        except ValueError:
            raise ValueError(f"{key}-data is not PEM in base64") from None

    authority = pem("certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority)
    certificate = pem("client-certificate", user.client_certificate_data, user.client_certificate)
    key = pem("client-key", user.client_key_data, user.client_key)
    if bool(certificate) != bool(key):
        raise ValueError(f'user "{context.user}" needs both a client certificate and its key')
    if authority and cluster.insecure_skip_tls_verify:
        raise ValueError(f'cluster "{context.cluster}" has both a certificate authority and insecure-skip-tls-verify')
    identity = f"{certificate}\n{key}" if key else ""
    client_context(authority, identity, insecure=cluster.insecure_skip_tls_verify)  # to refuse bad PEM now
    in_files = identity and not (user.client_certificate_data or user.client_key_data)
    token_file = folder / user.token_file if user.token_file else None
    connection = Connection(
        _server_url(cluster.server),
        authority=authority,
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
