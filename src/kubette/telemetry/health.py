"""The answers of /healthz, /livez and /readyz, whole or one check at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from kubette.telemetry.logs import quoted

Check = Callable[[], str | None]  # gives the reason for a failure


class Checks:
    def __init__(self, alive: Mapping[str, Check], ready: Mapping[str, Check]) -> None:
        alive = {"ping": lambda: None, **alive}
        self.endpoints = {"healthz": alive, "livez": alive, "readyz": {**alive, **ready}}

    def paths(self) -> Iterator[str]:
        for endpoint, checks in self.endpoints.items():
            yield f"/{endpoint}"
            yield from (f"/{endpoint}/{name}" for name in checks)

    def answer(self, parts: Sequence[str], exclude: Iterable[str], *, verbose: bool, reasons: bool) -> tuple[int, str]:
        """The code and text for a path that starts with an endpoint. `exclude` has the query's values."""
        endpoint, checks = parts[0], self.endpoints[parts[0]]
        if len(parts) > 1:
            if (check := checks.get("/".join(parts[1:]))) is None:
                return 404, "404 page not found\n"
            failure = check()
            return (500, f"internal server error: {failure}\n") if failure else (200, "ok")
        excluded = {name.strip() for names in exclude for name in names.split(",")}
        failed = {name: why for name, check in checks.items() if name not in excluded and (why := check())}
        if not failed and not verbose:
            return 200, "ok"
        lines = [
            f"[-]{name} failed: {failed[name] if reasons else 'reason withheld'}"
            if name in failed
            else f"[+]{name} {'excluded: ' if name in excluded else ''}ok"
            for name in checks
        ]
        if unknown := sorted(excluded - checks.keys()):
            lines.append(
                f"warn: some health checks cannot be excluded: no matches for {','.join(map(quoted, unknown))}"
            )
        lines.append(f"{endpoint} check {'failed' if failed else 'passed'}")
        return 500 if failed else 200, "\n".join(lines) + "\n"
