"""What the process runtime and the container runtime have in common: one helper, and the files that it keeps."""

from __future__ import annotations

import contextlib
import fcntl
import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kubette.node.runtimes import cri
from kubette.node.runtimes.launcher.helper import Helper
from kubette.telemetry.logs import Logger

log = Logger("node")


class HelperService(cri.RuntimeService):
    def __init__(self, context: cri.RuntimeContext, helper: Helper) -> None:
        self.helper = helper
        # For what lasts no longer than the helper. Its siblings are those of an agent that was killed.
        self.scratch = context.root / "containers" / secrets.token_hex(4)
        for stale in self.scratch.parent.glob("*"):
            context.scope.spawn_outside(self.remove_tree(stale), f"removing {stale}")
        self._removed_at_end = context.root if context.temporary else self.scratch.parent
        self._locks = contextlib.ExitStack()
        # Only a helper with the same ids can remove what another has left.
        self._lock_name = f"temporary-{helper.ids.key}.lock"
        if context.temporary:
            lock = self._locks.enter_context((context.root / "new.lock").open("wb"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, context.root / self._lock_name)  # only now, or a sweep could find it unlocked
        context.scope.spawn_outside(self._sweep(), "removing the folders of killed agents")

    async def _sweep(self) -> None:
        """A temporary folder whose lock is free belongs to an agent that was killed."""
        for path in Path(tempfile.gettempdir()).glob(f"kubette-node-*/{self._lock_name}"):
            with contextlib.suppress(OSError):
                if path.parent.lstat().st_uid == os.geteuid():
                    with path.open("rb") as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        await self.remove_tree(path.parent)

    async def mount_tmpfs(self, folder: Path, size: int) -> None:
        if self.helper.isolation != "none":  # else it stays an ordinary folder
            await self.helper.call("mount_tmpfs", folder=str(folder), size=size)

    async def disk_usage(self, folders: Sequence[Path]) -> list[int]:
        return list((await self.helper.call("disk_usage", folders=[str(each) for each in folders])).result)

    async def remove_tree(self, folder: Path) -> None:
        try:
            await self.helper.remove_tree(folder)
        except OSError as error:
            log.error("Folder could not be removed", folder=str(folder), err=str(error))

    def close(self) -> None:
        try:
            self.helper.call_blocking("remove_tree", folder=str(self._removed_at_end))
        except OSError as error:
            log.error("Folder could not be removed", folder=str(self._removed_at_end), err=str(error))
        self.helper.close()
        self._locks.close()
