"""Getting one container's image: the pull, its events, and the back-off after a failure."""

from __future__ import annotations

import functools

from kubette.api import types
from kubette.api.errors import quote
from kubette.node.images import references
from kubette.node.kubelet.runtime import PodHost, Role, Sandbox, backoff_seconds
from kubette.node.runtimes.cri import ContainerWaiting

ERROR_SECONDS = 1  # how long ErrImagePull shows, before ImagePullBackOff
LOOK_SECONDS = 10  # between looks in the store, into which someone may load the image
_EVENT_REASONS = {"InvalidImageName": "InspectFailed", "ImageInspectError": "InspectFailed"}


class ImagePull:
    """Lasts until the container has started, or its image is changed."""

    _began: float | None = None  # of the latest try
    _failed_at: float | None = None
    _failures = 0
    _reported = ""  # the reason for waiting that the latest events gave
    _done = False

    def __init__(self, host: PodHost, container: types.Container, role: Role) -> None:
        self._host, self._container, self._role = host, container, role
        self._image = quote(container.get("image", ""))

    async def ensure(self, sandbox: Sandbox, now: float) -> bool:
        """Whether the image is there. Raises `ContainerWaiting`, for which it has recorded the events."""
        try:
            self._done = self._done or await self._get(sandbox, now)
        except ContainerWaiting as waiting:
            if sandbox.retries_pulls and waiting.reason != "InvalidImageName":
                self._host.wake_at(now + LOOK_SECONDS)
            if waiting.reason != self._reported:
                self._reported = waiting.reason
                self._report(waiting)
            raise
        return self._done

    async def _get(self, sandbox: Sandbox, now: float) -> bool:
        if problem := _name_problem(self._container.get("image", "")):
            raise ContainerWaiting("InvalidImageName", problem)
        is_pulling = self._began is not None and self._failed_at is None
        if not is_pulling and not await sandbox.needs_pull(self._container, self._role):
            self._record("Normal", "Pulled", f"Container image {self._image} already present on machine")
            return True
        if self._began is None or (sandbox.retries_pulls and self._is_retry_due(now)):
            self._began, self._failed_at = now, None
            self._record("Normal", "Pulling", f"Pulling image {self._image}")
        try:
            image = sandbox.pull(self._container, self._role, self._began, now)
        except ContainerWaiting as failure:
            raise self._back_off(failure, sandbox, now) from None
        if image is None:
            return False
        seconds = round(now - self._began, 3)
        size = f". Image size: {image.size} bytes." if image.size else ""
        took = f"{seconds:g}s ({seconds:g}s including waiting)"
        self._record("Normal", "Pulled", f"Successfully pulled image {self._image} in {took}{size}")
        return True

    def _is_retry_due(self, now: float) -> bool:
        return self._failed_at is not None and now >= self._failed_at + backoff_seconds(self._failures)

    def _back_off(self, failure: ContainerWaiting, sandbox: Sandbox, now: float) -> ContainerWaiting:
        if self._failed_at is None:
            self._failed_at, self._failures = now, self._failures + 1
        if now < self._failed_at + ERROR_SECONDS:
            self._host.wake_at(self._failed_at + ERROR_SECONDS)
            return failure
        if sandbox.retries_pulls:
            self._host.wake_at(self._failed_at + backoff_seconds(self._failures))
        message = f"Back-off pulling image {self._image}: {failure.reason}: {failure.message}"
        return ContainerWaiting("ImagePullBackOff", message)

    def _report(self, waiting: ContainerWaiting) -> None:
        if waiting.reason == "ImagePullBackOff":
            self._record("Normal", "BackOff", f"Back-off pulling image {self._image}")
        elif waiting.reason == "ErrImagePull":
            self._record("Warning", "Failed", f"Failed to pull image {self._image}: {waiting.message}")
        else:
            self._record("Warning", _EVENT_REASONS.get(waiting.reason, waiting.reason), waiting.message)
        self._record("Warning", "Failed", f"Error: {waiting.reason}")

    def _record(self, event_type: str, reason: str, message: str) -> None:
        self._host.record(event_type, reason, message, self._container["name"])


@functools.lru_cache(maxsize=1024)
def _name_problem(image: str) -> str | None:
    try:
        references.parse(image)
    except references.InvalidReference as error:
        return f"Failed to apply default image tag {quote(image)}: couldn't parse image name {quote(image)}: {error}"
    return None
