"""Calls scheduler extenders: HTTP services that filter, score, preempt and bind. Their field names are upstream's."""

from __future__ import annotations

import base64
import io
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec

from kubette.api.errors import InputError
from kubette.api.types import Node
from kubette.client.dialing import describe_failure
from kubette.client.tls import client_context
from kubette.scheduler.config.loading import ExtenderConfig, seconds
from kubette.scheduler.framework import Status
from kubette.scheduler.plugins.base import PluginError
from kubette.scheduler.plugins.preemption.victims import Candidate
from kubette.scheduler.state.pod_info import PodInfo

T = TypeVar("T")
DEFAULT_TIMEOUT = 5
SCORE_FACTOR = 10  # an extender scores from 0 to 10, and a plugin to 100


class _Answer(msgspec.Struct):
    """An answer's keys are compared in lower case, since Go reads them in any case."""

    error: str | None = None


class _Filtered(_Answer):
    nodes: dict[str, Any] | None = None
    nodenames: list[str] | None = None
    failednodes: dict[str, str] | None = None
    failedandunresolvablenodes: dict[str, str] | None = None


class _Priority(msgspec.Struct):
    host: str = ""
    score: int = 0


class _Victim(msgspec.Struct):
    uid: str


class _Victims(msgspec.Struct):
    pods: list[Any] | None = None
    numpdbviolations: int = 0


class _Preempted(msgspec.Struct):
    nodenametometavictims: dict[str, Any] | None = None


class Extender:
    def __init__(self, config: ExtenderConfig) -> None:
        """Raises `InputError`."""
        self.config, self.url = config, config.url_prefix.rstrip("/")
        self._managed = {each.name for each in config.managed_resources}
        self._timeout = aiohttp.ClientTimeout(seconds(config.http_timeout) or DEFAULT_TIMEOUT)
        try:
            self._tls = _tls_context(config)
        except (OSError, ValueError) as error:
            raise InputError(f"the tlsConfig of the extender {self.url}: {error}") from None

    def is_interested(self, pod: PodInfo) -> bool:
        spec = pod.obj["spec"]
        return not self._managed or any(
            name in self._managed
            for container in (*spec["containers"], *spec.get("initContainers", ()))
            for name in (
                *container.get("resources", {}).get("requests", ()),
                *container.get("resources", {}).get("limits", ()),
            )
        )

    async def filter(self, pod: PodInfo, nodes: Mapping[str, Node]) -> dict[str, Status]:
        """Why each node that does not pass is refused."""
        verb = self.config.filter_verb
        answer = self._read(verb, await self._call(verb, self._arguments(pod, nodes)), _Filtered)
        if answer.error:
            raise PluginError(answer.error)
        if self.config.node_cache_capable and answer.nodenames is not None:
            passed = set(answer.nodenames)
        else:
            items = self._read(verb, (answer.nodes or {}).get("items") or [], list[dict[str, Any]])
            passed = {self._read(verb, item.get("metadata"), dict[str, Any]).get("name", "") for item in items}
        for name in sorted(map(str, passed - nodes.keys())):
            unknown = f'a filtered node "{name}" which is not found in the input node list'
            raise PluginError(f'extender "{self.config.url_prefix}" claims {unknown}')
        reasons = {name: Status.unschedulable(why) for name, why in (answer.failednodes or {}).items()}
        reasons |= {name: Status.unresolvable(why) for name, why in (answer.failedandunresolvablenodes or {}).items()}
        return {name: reasons.get(name, Status.unresolvable()) for name in nodes if name not in passed}

    async def prioritize(self, pod: PodInfo, nodes: Mapping[str, Node]) -> dict[str, int]:
        """Weighted, and on the plugins' scale."""
        verb = self.config.prioritize_verb
        listed = self._read(verb, await self._call(verb, self._arguments(pod, nodes)) or [], list[Any])
        priorities = (self._read(verb, each, _Priority) for each in listed)
        return {each.host: each.score * self.config.weight * SCORE_FACTOR for each in priorities}

    async def preempt(self, pod: PodInfo, candidates: Sequence[Candidate]) -> dict[str, tuple[list[str], int]]:
        """For each node that it accepts, the uids of the victims and how many violate a PodDisruptionBudget."""
        verb, by_uid = self.config.preempt_verb, self.config.node_cache_capable
        offered = {
            each.node_name: {
                "Pods": [{"UID": victim.uid} if by_uid else victim.obj for victim in each.victims],
                "NumPDBViolations": each.violations,
            }
            for each in candidates
        }
        arguments = {"Pod": pod.obj, "NodeNameToMetaVictims" if by_uid else "NodeNameToVictims": offered}
        accepted = {}
        answer = self._read(verb, await self._call(verb, arguments), _Preempted)
        for name, given in (answer.nodenametometavictims or {}).items():
            victims = self._read(verb, given, _Victims)
            uids = [self._read(verb, each, _Victim).uid for each in victims.pods or ()]
            accepted[name] = uids, victims.numpdbviolations
        return accepted

    async def bind(self, pod: PodInfo, node_name: str) -> None:
        verb = self.config.bind_verb
        arguments = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node_name}
        if error := self._read(verb, await self._call(verb, arguments), _Answer).error:
            raise PluginError(error)

    def _arguments(self, pod: PodInfo, nodes: Mapping[str, Node]) -> dict[str, object]:
        if self.config.node_cache_capable:
            return {"Pod": pod.obj, "Nodes": None, "NodeNames": list(nodes)}
        return {"Pod": pod.obj, "Nodes": {"metadata": {}, "items": list(nodes.values())}, "NodeNames": None}

    async def _call(self, verb: str, arguments: Mapping[str, object]) -> Any:
        url, tls = f"{self.url}/{verb}", self.config.tls_config
        try:
            async with aiohttp.request(
                "POST",
                url,
                data=io.BytesIO(msgspec.json.encode(arguments)),
                headers={"Content-Type": "application/json"},
                timeout=self._timeout,
                ssl=self._tls,
                server_hostname=tls.server_name or None,
            ) as response:
                if response.status != 200:
                    raise PluginError(f"failed {verb} with extender at URL {url}, code {response.status}")
                return msgspec.json.decode(await response.read())
        except (aiohttp.ClientError, OSError) as error:
            raise PluginError(f'Post "{url}": {describe_failure(error)}') from None
        except ValueError as error:
            raise PluginError(f"the answer of the extender at {url} is not JSON: {error}") from None

    def _read(self, verb: str, value: object, shape: type[T]) -> T:
        if isinstance(value, dict):
            value = {key.lower(): item for key, item in value.items()}
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            raise PluginError(f"the answer of the extender at {self.url}/{verb} is not valid: {error}") from None


def _tls_context(config: ExtenderConfig) -> ssl.SSLContext | bool:
    if not config.url_prefix.startswith("https:"):
        return True

    def pem(data: str, file: str) -> str:
        return base64.b64decode(data).decode() if data else Path(file).read_text() if file else ""

    tls = config.tls_config
    ca, certificate = pem(tls.ca_data, tls.ca_file), pem(tls.cert_data, tls.cert_file)
    identity = certificate and f"{certificate}\n{pem(tls.key_data, tls.key_file)}"
    # As upstream has it, enableHTTPS without a CA trusts any certificate.
    return client_context(ca, identity, insecure=tls.insecure or (config.enable_https and not ca))
