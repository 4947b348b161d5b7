"""Writes the kubeconfig that leads to a cluster."""

from __future__ import annotations

import base64
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kubette.api.errors import InputError
from kubette.formats.files import read_documents

if TYPE_CHECKING:
    from kubette.server.auth.credentials import Credentials

NAME = "kubette"
# With these set, some clients prefer the cluster that they run in to any kubeconfig.
IN_CLUSTER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")


def environment_for(kubeconfig: Path | str) -> dict[str, str]:
    """This process's environment, changed so that a program uses the cluster of this kubeconfig."""
    inherited = {name: value for name, value in os.environ.items() if name not in IN_CLUSTER_VARIABLES}
    return inherited | {"KUBECONFIG": str(kubeconfig)}


def check_replaceable(path: Path) -> None:
    """Refuses a file that leads to any other cluster, since writing ours would lose it."""
    if path.is_dir():
        raise InputError(f"cannot write the kubeconfig {path}: it is a folder")
    try:
        names = [entry["name"] for document in read_documents(path) for entry in document.value["clusters"]]
    except (InputError, TypeError, KeyError):
        return
    if others := [str(name) for name in names if name != NAME]:
        raise InputError(f"{path} leads to other clusters ({', '.join(others)}), so it is kept: choose another path")


def kubeconfig_text(
    url: str, ca_certificate: str, user: str, login: Mapping[str, str], namespace: str = "default"
) -> str:
    """`login` has the fields of the user's entry, such as its token."""
    fields = "\n".join(f"    {key}: {json.dumps(value)}" for key, value in login.items())
    return f"""\
apiVersion: v1
kind: Config
current-context: {NAME}
clusters:
- name: {NAME}
  cluster:
    server: {json.dumps(url)}
    certificate-authority-data: {_encoded(ca_certificate)}
users:
- name: {user}
  user:
{fields}
contexts:
- name: {NAME}
  context:
    cluster: {NAME}
    user: {user}
    namespace: {json.dumps(namespace)}
"""


def certificate_login(credentials: Credentials, user: str, groups: Sequence[str]) -> dict[str, str]:
    from kubette.server.auth.credentials import issue

    pair = issue(credentials.ca, user, groups=groups)
    return {"client-certificate-data": _encoded(pair.certificate), "client-key-data": _encoded(pair.key)}


def _encoded(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()


def write_kubeconfig(path: Path, text: str) -> None:
    """Atomically, and readable by its owner alone."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=".kubeconfig-", dir=path.parent)
        try:
            with open(descriptor, "w") as file:
                file.write(text)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the kubeconfig {path}: {error.strerror}") from None
