"""/healthz, /livez and /readyz, whole or one check at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from kubette.api.errors import quote
from kubette.api.requests import Reply
from kubette.server.exchange import Exchange, page_not_found, text_reply
from kubette.store import Store

Check = Callable[[], str | None]  # gives the reason for a failure


class Health:
    def __init__(self, store: Store, stopping: Callable[[], bool]) -> None:
        # Whatever the store is, its check has the name that probes and scripts know.
        alive: dict[str, Check] = {"ping": lambda: None, "etcd": lambda: store.health()}
        ready = alive | {"shutdown": lambda: "process is shutting down" if stopping() else None}
        self.endpoints: Mapping[str, Mapping[str, Check]] = {"healthz": alive, "livez": alive, "readyz": ready}

    def paths(self) -> Iterator[str]:
        for endpoint, checks in self.endpoints.items():
            yield f"/{endpoint}"
            yield from (f"/{endpoint}/{name}" for name in checks)

    def serve(self, exchange: Exchange, parts: Sequence[str]) -> Reply:
        endpoint, checks = parts[0], self.endpoints[parts[0]]
        if len(parts) > 1:
            if (check := checks.get("/".join(parts[1:]))) is None:
                return page_not_found()
            failure = check()
            return text_reply(500, f"internal server error: {failure}\n") if failure else text_reply(200, "ok")
        excluded = {name.strip() for names in exchange.http.query.getall("exclude", ()) for name in names.split(",")}
        failed = {name for name, check in checks.items() if name not in excluded and check()}
        if not failed and "verbose" not in exchange.request.options:
            return text_reply(200, "ok")
        # Anyone may ask, so a reason is given only at the check's own path.
        lines = [
            f"[-]{name} failed: reason withheld"
            if name in failed
            else f"[+]{name} {'excluded: ' * (name in excluded)}ok"
            for name in checks
        ]
        if unknown := sorted(excluded - checks.keys()):
            lines.append(f"warn: some health checks cannot be excluded: no matches for {','.join(map(quote, unknown))}")
        lines.append(f"{endpoint} check {'failed' if failed else 'passed'}")
        return text_reply(500 if failed else 200, "\n".join(lines) + "\n")
