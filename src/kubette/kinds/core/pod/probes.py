"""Validates probes and lifecycle hooks."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.pods import HOOKS, PROBES
from kubette.registry import checks
from kubette.registry.checks import Errors

_TIMINGS = ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold")
_header_name = names.name_rule(
    "[-A-Za-z0-9]+", 1 << 30, "a valid HTTP header must consist of alphanumeric characters or '-'", "X-Header-Name"
)


def validate_probes(container: Obj, path: str) -> Errors:
    for key in PROBES:
        if (probe := container.get(key)) is None:
            continue
        at, grace = f"{path}.{key}", probe.get("terminationGracePeriodSeconds")
        yield from _validate_handler(probe, 0, at)
        yield from checks.non_negative_fields(probe, at, *_TIMINGS)
        if grace is not None and grace <= 0:
            yield FieldError.invalid(f"{at}.terminationGracePeriodSeconds", grace, "must be greater than 0")
        if key != "readinessProbe":
            if probe["successThreshold"] != 1:
                yield FieldError.invalid(f"{at}.successThreshold", probe["successThreshold"], "must be 1")
        elif grace is not None:
            yield FieldError.invalid(
                f"{at}.terminationGracePeriodSeconds", grace, "must not be set for readinessProbes"
            )


def validate_hooks(lifecycle: Obj, grace_seconds: int, path: str) -> Errors:
    for key in HOOKS:
        if key in lifecycle:
            yield from _validate_handler(lifecycle[key], grace_seconds, f"{path}.{key}")


def _validate_handler(handler: Obj, grace_seconds: int, path: str) -> Errors:
    given = [key for key in ("exec", "httpGet", "tcpSocket", "grpc", "sleep") if key in handler]
    if not given:
        yield FieldError.required(path, "must specify a handler type")
        return
    kind = given[0]
    action, at = handler[kind], f"{path}.{kind}"
    if kind == "exec":
        yield from checks.required(action, at, "command")
    elif kind != "sleep":
        yield from checks.port_number_or_name(action["port"], f"{at}.port")
        yield from checks.one_of(action.get("scheme"), ("HTTP", "HTTPS"), f"{at}.scheme")
        for header in action.get("httpHeaders", ()):
            yield from checks.follows(_header_name, header["name"], f"{at}.httpHeaders")
    elif not 0 <= action["seconds"] <= grace_seconds:
        why = f"must be non-negative and less than terminationGracePeriodSeconds ({grace_seconds})"
        yield FieldError.invalid(at, action["seconds"], why)
    for key in given[1:]:
        yield FieldError.forbidden(f"{path}.{key}", "may not specify more than 1 handler type")
