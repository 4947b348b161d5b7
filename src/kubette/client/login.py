"""Keeps a connection's credentials fresh: their files are read again, and an exec plugin is run again."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import math
import os
import ssl
from datetime import datetime
from typing import Any

import msgspec

from kubette.api import errors
from kubette.api.errors import InputError
from kubette.client.kubeconfig import Connection, ExecPlugin
from kubette.client.tls import client_context
from kubette.formats.files import read_text
from kubette.tasks import Scope

TOKEN_FILE_SECONDS, CERTIFICATE_FILE_SECONDS = 60, 1
PLUGIN_SECONDS = 120


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Credential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status | None = None


class Login:
    def __init__(self, connection: Connection, scope: Scope) -> None:
        self._connection, self._now = connection, scope.now
        self.token = connection.token
        self.tls = self._context(connection.identity)
        self._renewable = bool(connection.token_file or (connection.plugin and not connection.token))
        self._fresh_until = -math.inf if self._renewable else math.inf
        self._certificate_read_at = self._now()
        self._lock = asyncio.Lock()

    def rejected(self, token: str) -> bool:
        """The server answered 401 to this token. True if there may be a better one."""
        if self._renewable and token == self.token:
            self._fresh_until = -math.inf
        return self._renewable

    async def refresh(self) -> None:
        files = self._connection.identity_files
        if files and abs(self._now() - self._certificate_read_at) >= CERTIFICATE_FILE_SECONDS:
            self._certificate_read_at = self._now()
            # While they are rotated the files may be absent, or not a pair. The old ones serve until then.
            with contextlib.suppress(InputError, ValueError):
                self.tls = self._context("\n".join(map(read_text, files)))
        if self._now() < self._fresh_until:
            return
        async with self._lock:
            if self._now() < self._fresh_until:
                return
            if path := self._connection.token_file:
                try:
                    self.token = read_text(path).strip() or self.token
                except InputError as error:  # it is absent for a moment while it is rotated
                    if not self.token:
                        raise errors.unavailable(f"getting credentials: {error}") from None
                self._fresh_until = self._now() + TOKEN_FILE_SECONDS
            elif plugin := self._connection.plugin:
                try:
                    self._accept(await self._run(plugin))
                except ValueError as error:
                    raise errors.unavailable(f"getting credentials: exec plugin {plugin.command}: {error}") from None

    def _context(self, identity: str) -> ssl.SSLContext:
        return client_context(self._connection.ca, identity, insecure=self._connection.insecure)

    def _accept(self, status: _Status) -> None:
        if not (status.token or status.client_key_data) or not (status.token or "").isprintable():
            raise ValueError("it gave neither a usable token nor a certificate and key")
        if status.client_key_data:
            self.tls = self._context(f"{status.client_certificate_data}\n{status.client_key_data}")
        self.token = status.token or ""
        self._fresh_until = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf

    async def _run(self, plugin: ExecPlugin) -> _Status:
        environment = {**os.environ, **{variable.name: variable.value for variable in plugin.env or ()}}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(self._exec_info(plugin)).decode()
        try:
            process = await asyncio.create_subprocess_exec(
                plugin.command,
                *plugin.args or (),
                env=environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            raise ValueError(f"cannot run it: {error.strerror}. {plugin.install_hint}".strip()) from None
        try:
            output, _ = await asyncio.wait_for(process.communicate(), PLUGIN_SECONDS)
        except TimeoutError:
            raise ValueError(f"it did not finish in {PLUGIN_SECONDS} s") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise ValueError(f"it failed with exit code {process.returncode}")
        credential = msgspec.json.decode(output, type=_Credential)
        if credential.api_version != plugin.api_version:
            raise ValueError(f"it answered in {credential.api_version}, not in {plugin.api_version}")
        return credential.status or _Status()

    def _exec_info(self, plugin: ExecPlugin) -> dict[str, Any]:
        connection = self._connection
        cluster = {
            "server": connection.server,
            "tls-server-name": connection.server_name,
            "insecure-skip-tls-verify": connection.insecure,
            "certificate-authority-data": base64.b64encode(connection.ca.encode()).decode(),
            "proxy-url": connection.proxy,
        }
        spec: dict[str, Any] = {"interactive": False}
        if plugin.provide_cluster_info:
            spec["cluster"] = {key: value for key, value in cluster.items() if value}
        return {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
