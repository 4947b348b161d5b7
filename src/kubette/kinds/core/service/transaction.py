"""Gives one Service the cluster IPs and node ports that one write of it needs."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, condition_of, is_terminating, name_of
from kubette.api.resources import SERVICE_CIDRS
from kubette.kinds import addresses
from kubette.kinds.addresses import Network
from kubette.kinds.core.service import spec as specs
from kubette.kinds.core.service.allocator import IPS, NODE_PORTS, Allocation, Allocator, allocations_of
from kubette.kinds.core.service.families import default_families
from kubette.registry.reader import Reader
from kubette.registry.strategy import Context, Draft

NODE_PORT_RANGE = range(30000, 32768)
_parse_cidr = functools.lru_cache(maxsize=64)(addresses.parse_cidr)


class Transaction:
    def __init__(self, allocator: Allocator, reader: Reader, context: Context, service: Draft, old: Obj | None) -> None:
        self._allocator, self._reader, self._context = allocator, reader, context
        self._service, self._old = service, old
        self._holder = context.request.namespace, name_of(service)
        self._spec = service["spec"] = dict(service["spec"])
        self._old_spec: Obj | None = old["spec"] if old else None
        self._held = allocations_of(old)
        self._taken: list[Allocation] = []
        self._allocated_by = self._reader.revision

    async def begin(self) -> None:
        """Writes the values into the Service's spec. If it raises, nothing stays allocated."""
        spec, old = self._spec, self._old_spec
        if old:
            specs.keep_allocated(spec, old)
        specs.align_cluster_ips(spec, old)
        if problems := default_families(spec, old, self._configured_families()):
            raise self._context.invalid(self._holder[1], problems)
        try:
            await self._assign_cluster_ips()
            await self._assign_node_ports()
            await self._assign_health_check_port()
        except BaseException:
            await self.finish(False)
            raise

    async def finish(self, stored: bool) -> None:
        """Release whatever the Service does not use, now that the write has succeeded or failed."""
        kept = allocations_of(self._service) if stored else self._held
        for allocation in () if self._context.dry_run else (*self._held, *self._taken):
            if allocation not in kept:
                await self._allocator.release(allocation, self._holder, self._allocated_by)

    def _configured_families(self) -> list[str]:
        default = self._reader.get(SERVICE_CIDRS.qualified_name, "", "kubernetes")
        return [addresses.family_of(network) for network in _networks_of(default or EMPTY)] or ["IPv4"]

    def _networks(self, family: str) -> list[Network]:
        cidrs = self._reader.in_namespace(SERVICE_CIDRS.qualified_name)
        ready = (cidrs[name] for name in sorted(cidrs) if _is_ready(cidrs[name]))
        return [network for cidr in ready for network in _networks_of(cidr) if addresses.family_of(network) == family]

    async def _assign_cluster_ips(self) -> None:
        spec, old = self._spec, self._old_spec
        if not specs.needs_cluster_ip(spec) or spec.get("clusterIP") == "None":
            return
        if old and old.get("clusterIP") == "None":
            return
        ips = list(spec.get("clusterIPs", ()))
        settled = len(old.get("clusterIPs", ())) if old else 0  # validation refuses a change to these
        for index, family in list(enumerate(spec["ipFamilies"]))[settled:]:
            if index < len(ips):
                await self._allocate_ip(ips[index], family)
            else:
                ips.append(await self._any_ip(family))
        if ips:
            spec["clusterIP"], spec["clusterIPs"] = ips[0], ips

    async def _allocate_ip(self, text: str, family: str) -> None:
        address = addresses.parse_ip(text)
        if address is None or not any(int(address) in _hosts(network) for network in self._networks(family)):
            why = "the provided network does not match the current range"
        elif self._context.dry_run or await self._take_requested(Allocation(IPS, str(address))):
            return
        else:
            why = "provided IP is already allocated"
        raise self._refusal("spec.clusterIPs", self._spec["clusterIPs"], f"failed to allocate IP {text}: {why}")

    async def _any_ip(self, family: str) -> str:
        for network in self._networks(family):
            first = network.network_address
            if self._context.dry_run:
                return str(first)
            if name := await self._take_any(IPS, _hosts(network), type(first), share=16, most=256):
                return name
        raise errors.internal("failed to allocate a serviceIP: range is full")

    async def _assign_node_ports(self) -> None:
        spec, creating = self._spec, self._old is None
        if not specs.may_have_node_ports(spec) or "ports" not in spec:
            return
        had = specs.node_ports_of(self._old_spec or EMPTY)
        # In a new Service, one port number under several protocols shares a node port.
        shared = {port["port"]: port["nodePort"] for port in reversed(spec["ports"]) if "nodePort" in port}
        owners: dict[int, int] = {}
        ports = []
        for index, port in enumerate(spec["ports"]):
            number = port.get("nodePort")
            if number is None and specs.is_given_node_ports(spec):
                number = shared.get(port["port"]) if creating else None
                if number is None:
                    number = shared[port["port"]] = await self._any_port()
                    owners[number] = port["port"]
            if number is not None:
                allocated = owners.get(number) == port["port"] if creating else number in owners or number in had
                if not allocated and (why := await self._allocate_port(number)):
                    raise self._refusal(f"spec.ports[{index}].nodePort", number, why)
                owners[number] = port["port"]
            ports.append(port if number is None else {**port, "nodePort": number})
        spec["ports"] = ports
        opened = Counter((port["protocol"], port["nodePort"]) for port in ports if "nodePort" in port)
        for (protocol, number), count in () if creating else opened.items():
            if count > 1:
                raise errors.unclassified(f"duplicate nodePort: {{{protocol} {number}}}")

    async def _assign_health_check_port(self) -> None:
        spec = self._spec
        if not specs.needs_health_check(spec) or specs.needs_health_check(self._old_spec or EMPTY):
            return
        if (number := spec.get("healthCheckNodePort")) is None:
            spec["healthCheckNodePort"] = await self._any_port()
        elif why := await self._allocate_port(number):
            raise errors.internal(f"failed to allocate requested HealthCheck NodePort {number}: {why}")

    async def _allocate_port(self, number: int) -> str | None:
        """Why the port cannot be allocated, if it cannot. Like upstream's, a dry run does not check the range."""
        if number not in NODE_PORT_RANGE and not self._context.dry_run:
            valid = f"{NODE_PORT_RANGE[0]}-{NODE_PORT_RANGE[-1]}"
            return f"provided port is not in the valid range. The range of valid ports is {valid}"
        taken = await self._take_requested(Allocation(NODE_PORTS, str(number)))
        return None if taken else "provided port is already allocated"

    async def _any_port(self) -> int:
        if name := await self._take_any(NODE_PORTS, NODE_PORT_RANGE, int, share=32, most=128):
            return int(name)
        raise errors.internal("failed to allocate a nodePort: range is full")

    async def _take_requested(self, allocation: Allocation) -> bool:
        if not self._context.dry_run:
            await self._allocator.free_if_leaked(allocation)
        return await self._take(allocation)

    async def _take_any(
        self, collection: str, numbers: range, value_of: Callable[[int], object], *, share: int, most: int
    ) -> str | None:
        """The lowest values are handed out last, since those are the ones that users ask for by number."""
        size = numbers.stop - numbers.start
        reserved = min(max(size // share, 16), most) if size > 16 else 0
        for band in (numbers[reserved:], numbers[:reserved]):
            if count := band.stop - band.start:
                start = self._allocator.random.randrange(count)
                for step in range(count):
                    if await self._take(
                        allocation := Allocation(collection, str(value_of(band[(start + step) % count])))
                    ):
                        return allocation.name
        return None

    async def _take(self, allocation: Allocation) -> bool:
        if self._context.dry_run:
            free = allocation not in self._taken and not self._reader.get(allocation.collection, "", allocation.name)
        else:
            free = await self._allocator.take(allocation, self._holder)
        if free:
            self._taken.append(allocation)
            self._allocated_by = self._reader.revision
        return free

    def _refusal(self, path: str, value: object, why: str) -> errors.ApiError:
        return self._context.invalid(self._holder[1], [FieldError.invalid(path, value, why)])


def _networks_of(cidr: Obj) -> list[Network]:
    return [network for text in cidr.get("spec", EMPTY).get("cidrs", ()) if (network := _parse_cidr(text))]


def _is_ready(cidr: Obj) -> bool:
    return not is_terminating(cidr) and (condition_of(cidr, "Ready") or EMPTY).get("status", "True") == "True"


def _hosts(network: Network) -> range:
    """Without the network's own address, and IPv4's broadcast address."""
    return range(int(network.network_address) + 1, int(network.broadcast_address) + (network.version == 6))
