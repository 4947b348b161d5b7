"""A cluster that clients can reach: its parts, and the kubeconfig that appears once they are ready."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from kubette.cluster.wiring.kubeconfig import (
    NAME,
    certificate_login,
    check_replaceable,
    kubeconfig_text,
    write_kubeconfig,
)
from kubette.cluster.wiring.parts import Parts


@contextlib.asynccontextmanager
async def serving(
    parts: Parts, kubeconfig: Path | None, prepare: Callable[[Parts], object] | None = None
) -> AsyncIterator[Path]:
    """Without a path, the kubeconfig is in the data directory, or else in a folder that goes with the cluster."""
    async with contextlib.AsyncExitStack() as stack:
        if kubeconfig is None:
            folder = parts.options.data_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix="kubette-"))
            kubeconfig = Path(folder, "kubeconfig")
        if kubeconfig.exists():
            check_replaceable(kubeconfig)
        await stack.enter_async_context(parts.running(prepare))
        write_kubeconfig(kubeconfig, _administrators_kubeconfig(parts))
        yield kubeconfig.absolute()


def _administrators_kubeconfig(parts: Parts) -> str:
    credentials = parts.identity.credentials
    user, login = NAME, {"token": credentials.admin_token}
    if parts.options.like == "kind":
        from kubette.cluster.wiring.like_kind import ADMIN, ADMINS

        user, login = ADMIN, certificate_login(credentials, ADMIN, [ADMINS])
    return kubeconfig_text(parts.url(), credentials.ca_certificate, user, login)
