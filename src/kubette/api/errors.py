"""Failures as the API reports them: a Status with upstream's code, reason and details."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol


class Named(Protocol):
    """A `Resource`, or anything else that names one."""

    @property
    def group(self) -> str: ...
    @property
    def plural(self) -> str: ...


class ApiError(Exception):
    """A request was refused. A failure to reach the server is one too, with code 503."""

    def __init__(self, code: int, reason: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, reason, message, details)
        self.code, self.reason, self.message, self.details = code, reason, message, details

    def __str__(self) -> str:
        return self.message

    @property
    def status(self) -> dict[str, Any]:
        status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": self.message}
        reason = {"reason": self.reason} if self.reason else {}
        details = {} if self.details is None else {"details": self.details}
        return {**status, **reason, **details, "code": self.code}

    def has_cause(self, reason: str) -> bool:
        return any(cause.get("reason") == reason for cause in (self.details or {}).get("causes") or ())


class NotFound(ApiError):
    """The object does not exist (404)."""


class AlreadyExists(ApiError):
    """The name is taken (409)."""


class Conflict(ApiError):
    """The object has changed since it was read, or another field manager owns a field (409)."""


class ReplyLost(ApiError):
    """An injected fault: the connection breaks in place of a reply, whether or not the request was carried out."""

    def __init__(self) -> None:
        super().__init__(503, "ServiceUnavailable", "the connection was closed before the reply came")


class InputError(Exception):
    """An argument, a file or a setting is unusable. The message says what and why; no traceback is needed."""


def from_status(status: Mapping[str, Any]) -> ApiError:
    reason = status.get("reason", "")
    kind = {"NotFound": NotFound, "AlreadyExists": AlreadyExists, "Conflict": Conflict}.get(reason, ApiError)
    return kind(status.get("code", 500), reason, status.get("message", ""), status.get("details"))


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class FieldError(NamedTuple):
    """One cause of a 422. Build it with the methods named for upstream's cause reasons."""

    reason: str
    field: str
    message: str

    @classmethod
    def required(cls, field: str, detail: str = "") -> FieldError:
        return cls("FieldValueRequired", field, _joined("Required value", detail))

    @classmethod
    def invalid(cls, field: str, value: object, detail: str) -> FieldError:
        return cls("FieldValueInvalid", field, _joined("Invalid value", _shown(value), detail))

    @classmethod
    def type_invalid(cls, field: str, value: object, detail: str) -> FieldError:
        return cls("FieldValueTypeInvalid", field, _joined("Invalid value", _shown(value), detail))

    @classmethod
    def forbidden(cls, field: str, detail: str) -> FieldError:
        return cls("FieldValueForbidden", field, _joined("Forbidden", detail))

    @classmethod
    def not_supported(cls, field: str, value: object, supported: Iterable[object]) -> FieldError:
        choices = ", ".join(quote(str(choice)) for choice in supported)
        detail = f"supported values: {choices}" if choices else ""
        return cls("FieldValueNotSupported", field, _joined("Unsupported value", _shown(value), detail))

    @classmethod
    def duplicate(cls, field: str, value: object) -> FieldError:
        return cls("FieldValueDuplicate", field, _joined("Duplicate value", _shown(value)))

    @classmethod
    def not_found(cls, field: str, value: object) -> FieldError:
        return cls("FieldValueNotFound", field, _joined("Not found", _shown(value)))

    @classmethod
    def too_long(cls, field: str, limit: int) -> FieldError:
        return cls(
            "FieldValueTooLong", field, f"Too long: may not be more than {limit} {'byte' if limit == 1 else 'bytes'}"
        )

    @classmethod
    def too_many(cls, field: str, count: int, limit: int) -> FieldError:
        items = "item" if limit == 1 else "items"
        return cls("FieldValueTooMany", field, f"Too many: {count}: must have at most {limit} {items}")

    @classmethod
    def immutable(cls, field: str, value: object) -> FieldError:
        return cls.invalid(field, value, "field is immutable")


def _joined(*parts: str) -> str:
    return ": ".join(part for part in parts if part)


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _details(group: str, kind: str, name: str) -> dict[str, Any]:
    return {key: value for key, value in (("name", name), ("group", group), ("kind", kind)) if value}


def _subject(group: str, kind: str, name: str) -> str:
    qualified = f"{kind}.{group}" if group else kind
    return f"{qualified} {quote(name)}"


def not_found(resource: Named, name: str) -> NotFound:
    message = f"{_subject(resource.group, resource.plural, name)} not found"
    return NotFound(404, "NotFound", message, _details(resource.group, resource.plural, name))


def no_such_resource() -> NotFound:
    return NotFound(404, "NotFound", "the server could not find the requested resource", {})


def already_exists(resource: Named, name: str, prefix: str = "") -> AlreadyExists:
    message = f"{prefix}{_subject(resource.group, resource.plural, name)} already exists"
    return AlreadyExists(409, "AlreadyExists", message, _details(resource.group, resource.plural, name))


MODIFIED = "the object has been modified; please apply your changes to the latest version and try again"


def conflict(resource: Named, name: str, why: str = MODIFIED) -> Conflict:
    message = f"Operation cannot be fulfilled on {_subject(resource.group, resource.plural, name)}: {why}"
    return Conflict(409, "Conflict", message, _details(resource.group, resource.plural, name))


def forbidden(resource: Named, name: str, why: str, causes: Sequence[Mapping[str, str]] = ()) -> ApiError:
    subject = _subject(resource.group, resource.plural, name).removesuffix(' ""')
    details = _details(resource.group, resource.plural, name) | ({"causes": list(causes)} if causes else {})
    return ApiError(403, "Forbidden", f"{subject} is forbidden: {why}" if subject else f"forbidden: {why}", details)


def summary(messages: Iterable[str]) -> str:
    """Several complaints in one message, as upstream joins them."""
    distinct = list(dict.fromkeys(messages))
    return distinct[0] if len(distinct) == 1 else f"[{', '.join(distinct)}]"


def invalid(group: str, kind: str, name: str, errors: Sequence[FieldError]) -> ApiError:
    why = summary(f"{error.field}: {error.message}" for error in errors)
    causes = [{"reason": error.reason, "message": error.message, "field": error.field} for error in errors]
    details = _details(group, kind, name) | {"causes": causes}
    return ApiError(422, "Invalid", f"{_subject(group, kind, name)} is invalid: {why}", details)


def bad_request(message: str) -> ApiError:
    return ApiError(400, "BadRequest", message)


def unauthorized() -> ApiError:
    return ApiError(401, "Unauthorized", "Unauthorized")


def method_not_allowed() -> ApiError:
    return ApiError(405, "MethodNotAllowed", "the server does not allow this method on the requested resource", {})


def expired(message: str) -> ApiError:
    return ApiError(410, "Expired", message)


def too_large(message: str) -> ApiError:
    return ApiError(413, "RequestEntityTooLarge", f"Request entity too large: {message}")


def unsupported_media_type(accepted: Iterable[str]) -> ApiError:
    message = f"the body of the request was in an unknown format - accepted media types include: {', '.join(accepted)}"
    return ApiError(415, "UnsupportedMediaType", message)


def too_many_requests(message: str, retry_after: int, causes: Sequence[Mapping[str, str]] = ()) -> ApiError:
    details = {"causes": list(causes), "retryAfterSeconds": retry_after}
    return ApiError(429, "TooManyRequests", message, {key: value for key, value in details.items() if value})


def internal(message: str) -> ApiError:
    return ApiError(500, "InternalError", f"Internal error occurred: {message}", {"causes": [{"message": message}]})


def unclassified(message: str) -> ApiError:
    """A 500 with no reason, which upstream gives for several client mistakes."""
    return ApiError(500, "", message)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "ServiceUnavailable", message)
