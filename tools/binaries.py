"""Installs the pinned kubectl, helm, etcd and upstream servers from conda-forge into a cache.

`python -m tools.binaries` installs them and prints their folder.
"""

import asyncio
import fcntl
import functools
import hashlib
import os
from pathlib import Path

PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "kubernetes-helm=4.2.0", "etcd=3.4.16")

# For tests to build images from. They have a folder of their own, which the benchmarks do not need.
WORKLOADS = ("traefik=3.7.1", "redis-server=8.8.0")


@functools.cache
def folder(packages: tuple[str, ...] = PACKAGES) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubette"
    prefix = cache / f"tools-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "tools.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                asyncio.run(_install(prefix, packages))
                complete.touch()
    return prefix / "bin"


def path(name: str) -> str:
    """Where a program is. KUBETTE_ETCD, for one, overrides the pinned etcd."""
    return os.environ.get("KUBETTE_" + name.upper().replace("-", "_")) or str(folder() / name)


async def _install(prefix: Path, packages: tuple[str, ...]) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    folder(WORKLOADS)
    print(folder())
