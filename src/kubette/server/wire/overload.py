"""How much may be in flight at once. Past that a request gets a 429, before its body is read."""

from dataclasses import dataclass

from kubette.api import errors

# Administrators have an allowance of their own, so that no other user can lock them out.
MAX_IN_FLIGHT, MAX_ADMIN_IN_FLIGHT = 600, 2000
MAX_BODY_BYTES_IN_FLIGHT = 128 << 20


@dataclass(slots=True)
class Allowance:
    requests: int
    body_bytes: int = MAX_BODY_BYTES_IN_FLIGHT

    def take(self, body_bytes: int) -> None:
        if self.requests < 1 or self.body_bytes < body_bytes:
            raise errors.too_many_requests("Too many requests, please try again later.", 1)
        self.requests -= 1
        self.body_bytes -= body_bytes

    def give_back(self, body_bytes: int) -> None:
        self.requests += 1
        self.body_bytes += body_bytes
