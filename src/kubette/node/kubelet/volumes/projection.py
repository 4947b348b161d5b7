"""ConfigMap, Secret, downward API and projected volumes, kept up to date as a kubelet keeps them."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from kubette.api import types
from kubette.api.client import Client
from kubette.api.objects import Obj, dig, name_of, namespace_of, uid_of
from kubette.api.resources import SERVICE_ACCOUNTS
from kubette.api.times import parse_time
from kubette.node.kubelet.environment import downward_value
from kubette.node.kubelet.folders import inside
from kubette.node.kubelet.runtime import PodHost
from kubette.node.kubelet.sources import projections_of, referenced
from kubette.node.runtimes.cri import RuntimeService

KINDS = ("configMap", "secret", "downwardAPI", "projected")
DEFAULT_MODE = 0o644
TOKEN_RENEWAL = 0.8  # of its lifetime
_CURRENT = "..data"
Files = dict[str, tuple[bytes, int | None]]


class Projection:
    def __init__(
        self, folder: Path, volume: types.Volume, host: PodHost, client: Client, service: RuntimeService
    ) -> None:
        self._folder, self._volume, self._host, self._client = folder, volume, host, client
        self._service, self._fs_group = service, host.pod["spec"].get("securityContext", {}).get("fsGroup")
        self._written: Files | None = None
        self._tokens: dict[str, tuple[bytes, float]] = {}  # by path, with the time to renew

    async def refresh(self, now: float) -> None:
        """Raises LookupError, OSError or `ApiError`."""
        files: Files = {}
        for source in projections_of(self._volume):
            if found := referenced(source, "configMap", "secret"):
                files |= await self._host.sources.files(*found)
            elif "downwardAPI" in source:
                for item in source["downwardAPI"].get("items", ()):
                    files[item["path"]] = downward_value(item, self._host).encode(), item.get("mode")
            elif token := source.get("serviceAccountToken"):
                files[token["path"]] = await self._token(token, now), None if self._fs_group is None else 0o600
        if files != self._written:
            settings = next(dig(self._volume, kind) for kind in KINDS if kind in self._volume)
            if not self._folder.exists():
                self._folder.mkdir(parents=True)
                self._folder.chmod(0o777 if "configMap" in self._volume else 0o1777)  # a kubelet has those on tmpfs
            fresh = _write(self._folder, files, settings.get("defaultMode", DEFAULT_MODE))
            # With fs.protected_symlinks, nobody can follow a link in a sticky folder unless the two have one owner.
            links = _stage_links(fresh)
            await self._service.set_ownership(self._folder, self._fs_group, read_only=True)
            for stale in _swap_in(fresh, links):
                await self._service.remove_tree(stale)
            self._written = files

    async def _token(self, source: Obj, now: float) -> bytes:
        token, renew_at = self._tokens.get(source["path"], (b"", now))
        if now >= renew_at:
            pod = self._host.pod
            spec = {
                "audiences": [source["audience"]] if source.get("audience") else [],
                "expirationSeconds": source.get("expirationSeconds", 3600),
                "boundObjectRef": {"kind": "Pod", "apiVersion": "v1", "name": name_of(pod), "uid": uid_of(pod)},
            }
            request = {"kind": "TokenRequest", "apiVersion": "authentication.k8s.io/v1", "spec": spec}
            account = pod["spec"].get("serviceAccountName") or "default"
            reply = await self._client.call("create", SERVICE_ACCOUNTS, namespace_of(pod), account, "token", request)
            lifetime = min(parse_time(reply["status"]["expirationTimestamp"]) - now, spec["expirationSeconds"])
            token, renew_at = reply["status"]["token"].encode(), now + max(lifetime * TOKEN_RENEWAL, 60)
            self._tokens[source["path"]] = token, renew_at
        self._host.wake_at(renew_at)
        return token


def _write(folder: Path, files: Files, default_mode: int) -> Path:
    """Returns the new, hidden folder that holds them."""
    fresh = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    fresh.chmod(0o755)
    for relative, (content, mode) in files.items():
        path = inside(fresh, relative)
        for parent in reversed(path.relative_to(fresh).parents[:-1]):
            (fresh / parent).mkdir(exist_ok=True)
            (fresh / parent).chmod(0o755)  # whatever the umask
        path.write_bytes(content)
        path.chmod((default_mode if mode is None else mode) & 0o777)
    return fresh


def _stage_links(fresh: Path) -> Path:
    """Returns a hidden folder with the links that lead to the fresh files.

    Every visible name is a link through one more link, so a reader sees all files change at once.
    """
    links = fresh.with_name(f"{fresh.name}.links")
    links.mkdir()
    (links / _CURRENT).symlink_to(fresh.name)
    for name in os.listdir(fresh):
        if not os.path.lexists(fresh.parent / name):
            (links / name).symlink_to(f"{_CURRENT}/{name}")
    return links


def _swap_in(fresh: Path, links: Path) -> list[Path]:
    """Returns the folders that are now out of use."""
    folder, stale = fresh.parent, []
    (links / _CURRENT).replace(folder / _CURRENT)
    for name in os.listdir(links):
        (links / name).replace(folder / name)
    links.rmdir()
    names = os.listdir(fresh)
    for path in folder.iterdir():
        if path.is_symlink() and path.name not in names and os.readlink(path).startswith(f"{_CURRENT}/"):
            path.unlink()
        elif path.name.startswith("..") and path.name not in (_CURRENT, fresh.name):
            stale.append(path)
    return stale
