"""Chooses devices on one node for all the unallocated claims of a pod.

The answer is upstream's: the first that a depth-first search finds when it serves the requests in order, and tries
devices in the order of their slices. Upstream also tries every permutation of a request's devices. This search tries
each set once, and skips a device if one that no request can tell from it has just failed. That leaves the first
answer the same, and makes nearly all hopeless claims fail at once. What still explodes is cut off after a count of
steps, not a time, so that a seeded run repeats.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence

from kubette.scheduler.plugins.devices.requests import ALL, Option, Picks, Request
from kubette.scheduler.state.devices import DeviceId, Pool, PublishedDevice

MAX_DEVICES = 32  # in one claim
STEPS_PER_ATTEMPT = 30_000  # that the nodes of one scheduling attempt share
FREE_STEPS_PER_NODE = 64
ORDINARY_COST, COST_PER_STEP = 200, 5  # of a CEL selector
REMEMBERED_SELECTORS = 64  # for each device


class AllocationError(Exception):
    """Something is wrong with a claim, a class or a pool."""


class SearchTooLong(Exception):
    pass


class Steps:
    """What is left for the searches of one scheduling attempt. A step is a choice that had to be taken back."""

    def __init__(self) -> None:
        self.left = STEPS_PER_ATTEMPT
        self.costly_selectors: set[str] = set()


class Allocator:
    def __init__(
        self,
        claims: Sequence[tuple[str, Sequence[Request]]],
        pools: Sequence[Pool],
        in_use: Container[DeviceId],
        steps: Steps,
    ) -> None:
        """Each claim comes as NAMESPACE/NAME with its requests."""
        self._names = [name for name, _ in claims]
        self._requests = [(claim, request) for claim, (_, requests) in enumerate(claims) for request in requests]
        self._pools, self._in_use, self._steps, self._free_steps = pools, in_use, steps, FREE_STEPS_PER_NODE
        self._devices = [device for pool in pools if not pool.duplicate for device in pool.devices]
        self._all: dict[Option, list[PublishedDevice]] = {}  # what "All" means for each option that asks for it
        self._picks: list[list[tuple[Option, PublishedDevice]]] = [[] for _ in claims]
        self._takers: dict[DeviceId, tuple[int, ...]] = {}  # the claims that have picked each device
        self._shared_values: dict[tuple[int, int], list[Hashable]] = {}  # by claim and constraint, one for each pick
        self._traits: dict[PublishedDevice, Hashable] = {}

    def allocate(self) -> Sequence[Picks] | None:
        """The picks for each claim, or None if there are none. Raises `AllocationError` or `SearchTooLong`."""
        self._check_sizes()
        ways: list[Iterator[bool]] = []
        while len(ways) < len(self._requests):
            ways.append(self._ways(*self._requests[len(ways)]))
            while not next(ways[-1], False):
                ways.pop()
                if not ways:
                    return None
        return self._picks

    def _check_sizes(self) -> None:
        least: Counter[int] = Counter()
        for claim, request in self._requests:
            for option in request:
                if option.wanted == ALL:
                    self._all[option] = self._all_devices(claim, option)
            least[claim] += min(map(self._size, request))
        for claim, count in least.items():
            if count > MAX_DEVICES:
                limit = f"exceeds the claim limit of {MAX_DEVICES}"
                raise AllocationError(f"claim {self._names[claim]}: number of requested devices {count} {limit}")

    def _size(self, option: Option) -> int:
        return len(self._all[option]) if option.wanted == ALL else option.wanted

    def _all_devices(self, claim: int, option: Option) -> list[PublishedDevice]:
        for pool in self._pools:
            if pool.duplicate or not pool.is_complete:
                state = "invalid" if pool.is_complete else "being updated"
                problem = f"asks for all devices, but resource pool {pool.driver}/{pool.name} is currently {state}"
                raise self._error(claim, option, problem)
        return [device for device in self._devices if self._is_selected(claim, option, device)]

    def _error(self, claim: int, option: Option, problem: str) -> AllocationError:
        return AllocationError(f"claim {self._names[claim]}, request {option.name.rpartition('/')[2]}: {problem}")

    def _ways(self, claim: int, request: Request) -> Iterator[bool]:
        """Stops at each way to serve the request with its devices picked, and takes them back when it is resumed."""
        for option in request:
            if option.wanted != ALL or option is request[0]:
                yield from self._pick_rest(claim, option, 0)
            elif self._has_room(claim, option, 0):
                # In 1.34, a later subrequest for all devices gets only its first, and then the first subrequest is
                # served from its second device on. That is upstream's fault, but it is what users' clusters do.
                for _ in self._pick_each(claim, option, self._all[option][:1]):
                    yield from self._pick_rest(claim, request[0], 1)

    def _has_room(self, claim: int, option: Option, picked: int) -> bool:
        return 0 < self._size(option) <= MAX_DEVICES - len(self._picks[claim]) + picked

    def _pick_rest(self, claim: int, option: Option, picked: int) -> Iterator[bool]:
        if not self._has_room(claim, option, picked):
            return
        if option.wanted == ALL:
            yield from self._pick_each(claim, option, self._all[option][picked:])
        else:
            yield from self._pick_some(claim, option, option.wanted - picked, 0)

    def _pick_each(self, claim: int, option: Option, devices: Sequence[PublishedDevice]) -> Iterator[bool]:
        before = len(self._picks[claim])
        for device in devices:
            if not self._is_available(claim, option, device):
                break
            if not self._meets_constraints(claim, option, device):
                problem = f"cannot add device {device.id} because a claim constraint would not be satisfied"
                raise self._error(claim, option, problem)
            self._pick(claim, option, device)
        else:
            yield True
        while len(self._picks[claim]) > before:
            self._take_back(claim)

    def _pick_some(self, claim: int, option: Option, count: int, start: int) -> Iterator[bool]:
        if count == 0:
            yield True
            return
        failed: set[Hashable] = set()
        for position in range(start, len(self._devices)):
            device = self._devices[position]
            if (
                not self._is_available(claim, option, device)
                or not self._is_selected(claim, option, device)
                or not self._meets_constraints(claim, option, device)
                or (failed and self._likeness(device) in failed)
            ):
                continue
            self._pick(claim, option, device)
            yield from self._pick_some(claim, option, count - 1, position + 1)
            self._take_back(claim)
            failed.add(self._likeness(device))
        for pool in self._pools:
            if pool.duplicate:
                raise AllocationError(f"pool {pool.name} is invalid: duplicate device name {pool.duplicate}")

    def _is_available(self, claim: int, option: Option, device: PublishedDevice) -> bool:
        if option.admin_access:
            return claim not in self._takers.get(device.id, ())
        return device.id not in self._in_use and not self._takers.get(device.id)

    def _meets_constraints(self, claim: int, option: Option, device: PublishedDevice) -> bool:
        for index, attribute in option.constraints:
            value, shared = device.attribute(attribute), self._shared_values.get((claim, index))
            if value is None or (shared and shared[0] != value):
                return False
        return True

    def _pick(self, claim: int, option: Option, device: PublishedDevice) -> None:
        self._picks[claim].append((option, device))
        self._takers[device.id] = (*self._takers.get(device.id, ()), claim)
        for index, attribute in option.constraints:
            self._shared_values.setdefault((claim, index), []).append(device.attribute(attribute))

    def _take_back(self, claim: int) -> None:
        option, device = self._picks[claim].pop()
        self._takers[device.id] = self._takers[device.id][:-1]
        for index, _ in option.constraints:
            self._shared_values[claim, index].pop()
        self._spend(1 + len(self._devices) // MAX_DEVICES)  # each choice costs a pass over the devices

    def _spend(self, steps: int) -> None:
        self._free_steps -= steps
        if self._free_steps < 0:
            self._steps.left -= steps
            if self._steps.left < 0:
                raise SearchTooLong

    def _likeness(self, device: PublishedDevice) -> Hashable:
        """Equal for two devices that could swap places in any answer."""
        if (traits := self._traits.get(device)) is None:
            options = dict.fromkeys(option for _, request in self._requests for option in request)
            traits = self._traits[device] = (
                device.id in self._in_use,
                *(self._verdict(option, device) for option in options),
                *(device.attribute(attribute) for option in options for _, attribute in option.constraints),
            )
        return traits, self._takers.get(device.id, ())

    def _is_selected(self, claim: int, option: Option, device: PublishedDevice) -> bool:
        verdict = self._verdict(option, device)
        if isinstance(verdict, bool):
            return verdict
        index, error = verdict
        own = index - len(option.class_selectors)
        where = f"class {option.class_name}: selector #{index}"
        if own >= 0:
            where = f"claim {self._names[claim]}: selector #{own}"
        raise AllocationError(f"{where}: {error}")

    def _verdict(self, option: Option, device: PublishedDevice) -> bool | tuple[int, str]:
        """Whether all selectors match, or else the index and error of the one that could not be evaluated."""
        for index, expression in enumerate(option.class_selectors + option.selectors):
            if (result := device.selected_by.get(expression)) is None:
                result = self._evaluate(expression, device)
            if result is not True:
                return False if result is False else (index, result)
        return True

    def _evaluate(self, expression: str, device: PublishedDevice) -> bool | str:
        from kubette.cel.devices import evaluate_selector  # CEL takes long to import, and most pods need none

        if self._steps.left < 0 and expression in self._steps.costly_selectors:
            raise SearchTooLong
        result, cost = evaluate_selector(expression, device.id.driver, device.spec)
        if len(device.selected_by) >= REMEMBERED_SELECTORS:
            device.selected_by.clear()
        device.selected_by[expression] = result
        if cost > ORDINARY_COST:
            self._steps.costly_selectors.add(expression)
            self._steps.left -= cost // COST_PER_STEP
        return result
