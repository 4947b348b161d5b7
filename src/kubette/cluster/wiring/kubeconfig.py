"""Writes the kubeconfig that leads to a cluster."""

from __future__ import annotations

import base64
import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from kubette.api.errors import InputError
from kubette.formats.files import read_documents

if TYPE_CHECKING:
    from kubette.server.auth.credentials import Credentials

NAME = "kubette"
# With these set, some clients prefer the cluster that they run in to any kubeconfig.
IN_CLUSTER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")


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


def write_kubeconfig(path: Path, url: str, credentials: Credentials) -> None:
    """Atomically, and readable by its owner alone."""
    text = f"""\
apiVersion: v1
kind: Config
current-context: {NAME}
clusters:
- name: {NAME}
  cluster:
    server: {json.dumps(url)}
    certificate-authority-data: {base64.b64encode(credentials.ca_certificate.encode()).decode()}
users:
- name: {NAME}
  user:
    token: {json.dumps(credentials.admin_token)}
contexts:
- name: {NAME}
  context:
    cluster: {NAME}
    user: {NAME}
    namespace: default
"""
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
