"""The flags for logs, traces, the audit log and a lone component's metrics."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubette.api.errors import InputError
from kubette.cli.groups import flag_group, path_option

if TYPE_CHECKING:
    from kubette.cluster.wiring.observing import Observing

_otel_flag = click.option("--otel-endpoint", metavar="URL", help="Export traces over OTLP/HTTP. Needs kubette[otel].")


@flag_group(
    None,
    click.option("--verbosity", "-v", type=click.IntRange(min=0), default=0, metavar="N", help="Log more, up to 10."),
    click.option(
        "--log-format", type=click.Choice(["text", "json"]), default="text", help="One record a line in JSON."
    ),
    path_option("--log-file", help="Append the log here, not to standard error."),
)
def log_flags(verbosity: int, log_format: str, log_file: Path | None) -> None:
    from kubette.cluster.wiring.observing import open_log
    from kubette.telemetry import logs

    logs.configure(verbosity, json=log_format == "json", stream=open_log(log_file) if log_file else None)
    logging.basicConfig(handlers=[logs.LibraryHandler(logging.WARNING)])


@flag_group(
    "observing",
    path_option("--audit-log-path", help="Append audit events here, one a line."),
    path_option("--audit-policy-file", help="An audit Policy. By default, the metadata of every request."),
    _otel_flag,
)
def server_flags(audit_log_path: Path | None, audit_policy_file: Path | None, otel_endpoint: str | None) -> Observing:
    from kubette.cluster.wiring.observing import Observing

    policy = None
    if audit_policy_file:
        from kubette.registry.audit.policy import read_policy

        if audit_log_path is None:
            raise InputError("--audit-policy-file needs --audit-log-path")
        policy = read_policy(audit_policy_file)
    return Observing(otel_endpoint, audit_log_path, policy)


@flag_group(
    "observing",
    click.option("--status-address", metavar="[HOST:]PORT", help="Serve /livez, /readyz and /metrics over TLS."),
    _otel_flag,
)
def component_flags(status_address: str | None, otel_endpoint: str | None) -> Observing:
    from kubette.cluster.wiring.observing import Observing

    return Observing(otel_endpoint, status_address=None if status_address is None else _address(status_address))


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f"cannot read --status-address {text!r}: expected a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)
