"""Leader election on a Lease, as upstream's components hold it, so that either can take over from the other.

A candidate takes the Lease when it is free, or when it has not changed for its duration by the candidate's own clock.
The leader renews it, and stops its work when it has failed to for the renew deadline, which is shorter than that
duration. A leader that is stopped ends its work first, and then releases the Lease.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import secrets
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from kubette.api.client import Client, selector_options
from kubette.api.errors import ApiError, Conflict, InputError
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.resources import LEASES
from kubette.api.times import micro_timestamp
from kubette.client.metrics import ElectionMetrics
from kubette.tasks import Scope, Signal
from kubette.telemetry.logs import Logger

JITTER = 1.2  # a candidate waits between 1 and 2.2 retry periods
RELEASE_ATTEMPTS = 5
log = Logger("election")


def _unique_identity() -> str:
    # Not from the seed: two processes that were given the same one must still differ.
    return f"{socket.gethostname()}_{secrets.token_hex(8)}"


@dataclass(frozen=True)
class LeaseOptions:
    name: str
    namespace: str = "kube-system"
    identity: str = field(default_factory=_unique_identity)
    lease_seconds: float = 15
    renew_deadline: float = 10
    retry_period: float = 2

    def __post_init__(self) -> None:
        if not self.lease_seconds > self.renew_deadline > JITTER * self.retry_period > 0:
            raise InputError(
                f"the lease's duration must be longer than its renew deadline, and that than {JITTER} retry periods"
            )


class LeadershipLost(Exception):
    """The lease could not be renewed in time, or another holds it now. The work has stopped."""


async def run_as_leader(
    client: Client, scope: Scope, lease: LeaseOptions, work: Callable[[Scope], Awaitable[None]]
) -> None:
    """Wait for the lease, then call `work` with a scope that lasts as long as the lease is held.

    Runs until it is cancelled, `work` raises, or `LeadershipLost`. The lease is released once the scope has stopped.
    """
    candidate = _Candidate(client, scope, lease)
    leading = scope.metrics.get(ElectionMetrics).leading
    leading[lease.name] = False
    try:
        await candidate.acquire()
        leading[lease.name] = True
        await _lead(candidate, scope, work)
    finally:
        leading[lease.name] = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(lease.renew_deadline):
                await candidate.release()


async def _lead(candidate: _Candidate, scope: Scope, work: Callable[[Scope], Awaitable[None]]) -> None:
    renewing, working, ended = scope.child("lease"), scope.child("leader"), scope.signal()
    failure: Exception = LeadershipLost(f"lost the lease {candidate.description}")

    async def run_work() -> None:
        nonlocal failure
        try:
            await work(working)
        except Exception as error:
            failure = error
            ended.set()

    renewing.spawn(candidate.keep(renewing, ended.set), f"renewing the lease {candidate.description}")
    working.spawn(run_work(), f"leading as {candidate.description}")
    try:
        await ended.wait()
        raise failure
    finally:
        try:
            await scope.outside(working.stop())  # the lease is still renewed meanwhile
        finally:
            await renewing.stop()


class _Candidate:
    def __init__(self, client: Client, scope: Scope, options: LeaseOptions) -> None:
        self._client, self._scope, self._options = client, scope, options
        self.description = f"{options.namespace}/{options.name}"
        self._seen: Obj | None = None
        self._changed_at = 0.0  # by our own clock: the times in the lease are by another's
        self._written_at: float | None = None  # when our last write began, whether or not its reply came

    async def acquire(self) -> None:
        options, random = self._options, self._scope.random(self._options.identity)
        log.info(1, "Waiting to acquire the lease", lease=self.description)
        watching, freed = self._scope.child("candidate"), self._scope.signal()
        watching.spawn(self._notice_release(freed), f"watching the lease {self.description}")
        try:
            while not await self._claim():
                await self._scope.wait(freed, options.retry_period * (1 + JITTER * random.random()), "periodic")
                freed.clear()
        finally:
            await watching.stop()
        log.info(1, "Acquired the lease", lease=self.description, identity=options.identity)

    async def _notice_release(self, freed: Signal) -> None:
        """Only makes a handover quicker. A candidate that may not watch still polls."""
        options = self._options
        selector = selector_options(fields=f"metadata.name={options.name}")
        while True:
            try:
                with contextlib.closing(await self._client.watch(LEASES, options.namespace, selector)) as watch:
                    while events := await watch.next_events():
                        if events[-1].type == "DELETED" or not dig(events[-1].object, "spec", "holderIdentity"):
                            freed.set()
            except ApiError as error:
                log.info(4, "Failed to watch the lease", lease=self.description, err=error.message)
            await self._scope.sleep(options.retry_period, "periodic")

    async def keep(self, scope: Scope, on_lost: Callable[[], object]) -> None:
        options = self._options
        deadline = scope.call_at((self._written_at or 0) + options.renew_deadline, on_lost)
        try:
            while self._holder() == options.identity:
                await scope.sleep(options.retry_period, "periodic")
                began = scope.now()
                if await self._claim():
                    deadline.cancel()
                    deadline = scope.call_at(began + options.renew_deadline, on_lost)
            on_lost()
        finally:
            deadline.cancel()

    async def release(self) -> None:
        for _ in range(0 if self._written_at is None else RELEASE_ATTEMPTS):
            try:
                await self._read()
                if self._seen is None or self._holder() != self._options.identity:
                    return
                now = micro_timestamp(self._scope.now())
                await self._write(holderIdentity="", leaseDurationSeconds=1, acquireTime=now, renewTime=now)
                return log.info(1, "Released the lease", lease=self.description)
            except Conflict:
                continue  # a renewal was still on its way
            except ApiError as error:
                return log.error("Failed to release the lease", error, lease=self.description)

    def _spec(self) -> Obj:
        return (self._seen or EMPTY).get("spec") or EMPTY

    def _holder(self) -> str:
        return self._spec().get("holderIdentity") or ""

    async def _claim(self) -> bool:
        """Take the lease if it is free or has run out, or renew it if it is ours."""
        options = self._options
        try:
            await self._read()
            now, spec = self._scope.now(), self._spec()
            changes = {"leaseDurationSeconds": math.ceil(options.lease_seconds), "renewTime": micro_timestamp(now)}
            if self._holder() != options.identity:
                silence = self._scope.clock.steady() - self._changed_at
                if self._holder() and silence < spec.get("leaseDurationSeconds", 0):
                    return False
                transitions = spec.get("leaseTransitions", 0) + 1 if self._seen else 0
                changes |= {"acquireTime": changes["renewTime"], "leaseTransitions": transitions}
            self._written_at = now
            await self._write(holderIdentity=options.identity, **changes)
        except ApiError as error:
            if error.code != 409:
                log.error("Failed to update the lease", error, lease=self.description)
            return False
        return True

    async def _read(self) -> None:
        self._observe(await self._client.find(LEASES, self._options.namespace, self._options.name))

    async def _write(self, **changes: object) -> None:
        if self._seen is None:
            metadata = {"namespace": self._options.namespace, "name": self._options.name}
            lease = {"kind": "Lease", "apiVersion": LEASES.api_version, "metadata": metadata, "spec": changes}
            self._observe(await self._client.create(LEASES, lease))
        else:
            self._observe(await self._client.update(LEASES, {**self._seen, "spec": {**self._spec(), **changes}}))

    def _observe(self, lease: Obj | None) -> None:
        before, self._seen = self._spec(), lease
        if self._spec() != before:
            self._changed_at = self._scope.clock.steady()
