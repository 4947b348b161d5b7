"""A disk that fills up, and a database that is damaged."""

import contextlib
import resource
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from tools.faults.servers import Server, require
from tools.faults.workload import REGISTERS, Workload

ROOM_BYTES = 3 << 19
API_ONLY = "--disable=scheduler,controllers,node"
DATABASE, LOG = "kubette.db", "kubette.db-wal"


async def fill_the_disk(folder: Path, random: Random, *, tmpfs: bool) -> dict[str, Any]:
    """On a small tmpfs if that is wanted and allowed, and otherwise under a limit on the size of a file."""
    disk = folder / "disk"
    with _small_disk(disk) if tmpfs else contextlib.nullcontext() as ballast:
        async with Server(folder, "--data-dir", disk / "data", API_ONLY) as server:
            await server.start()
            if not ballast:
                resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (ROOM_BYTES, ROOM_BYTES))
            workload = Workload([server], random)
            async with workload.running():
                await server.until(500, "/readyz")
                refusal = await server.ask("POST", REGISTERS, {"metadata": {"name": "one-more"}})
                require(refusal.code == 500 and DATABASE in refusal.body["message"], f"a write got {refusal}")
                await server.must("GET", REGISTERS)
                await server.stop()
                if ballast:
                    ballast.unlink()
                await server.start()
                await workload.progress(20)
    return {"disk": "tmpfs" if ballast else "RLIMIT_FSIZE", **workload.history.counts()}


@contextlib.contextmanager
def _small_disk(path: Path) -> Iterator[Path | None]:
    """Gives the file that takes most of its room, or None if this user may not mount one."""
    path.mkdir(parents=True)
    size = 16 << 20
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], capture_output=True).returncode:
        yield None
        return
    try:
        (ballast := path / "ballast").write_bytes(bytes(size - ROOM_BYTES))
        yield ballast
    finally:
        subprocess.run(["umount", path], check=True)


def _cut(data: bytes, random: Random) -> bytes:
    return data[: random.randrange(1, len(data) // 2)]


def _change_an_object(data: bytes, random: Random) -> bytes:
    return data.replace(b'"kubette.dev/', b'"kubette.dex/')


# Each names its file. A crash leaves the log behind, and a clean stop folds it into the database.
DAMAGE: dict[str, tuple[str, Callable[[bytes, Random], bytes]]] = {
    "database cut short": (DATABASE, _cut),
    "object changed": (DATABASE, _change_an_object),
    "log cut short": (LOG, _cut),
    "database emptied": (DATABASE, lambda data, random: b""),
    "header overwritten": (DATABASE, lambda data, random: random.randbytes(100) + data[100:]),
    "log changed": (LOG, _change_an_object),
    "log emptied": (LOG, lambda data, random: b""),
}


async def damage_the_database(folder: Path, random: Random, *, trials: int) -> dict[str, Any]:
    data = folder / "data"
    async with Server(folder, "--data-dir", data, API_ONLY) as server:
        await server.start()
        workload = Workload([server], random)
        async with workload.running():
            await workload.progress(30)
        await server.stop(signal.SIGKILL)
        originals = {LOG: shutil.copytree(data, folder / "crashed")}
        await server.start()
        await server.stop()
        originals[DATABASE] = shutil.copytree(data, folder / "stopped")
        for trial in range(trials):
            name, (file, damage) = list(DAMAGE.items())[trial % len(DAMAGE)]
            shutil.rmtree(data)
            shutil.copytree(originals[file], data)
            (data / file).write_bytes(damage((data / file).read_bytes(), random))
            before = {path: path.read_bytes() for path in (data / DATABASE, data / LOG) if path.exists()}
            server.log.unlink()
            require(not await server.try_to_start(), f"{name}: the server started")
            said = server.log.read_text()
            require(said.count("\n") == 1 and f"{DATABASE} is damaged" in said, f"{name}: it said {said!r}")
            require(all(path.read_bytes() == before[path] for path in before), f"{name}: a file was changed")
    return {"refused and untouched": trials}
