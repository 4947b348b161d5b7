"""Secret: each well-known type calls for its own keys."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, annotations_of, name_of
from kubette.fieldmanager.go_values import go_syntax_error
from kubette.formats.json_text import parse_json
from kubette.kinds.core.config_map import MAX_DATA_BYTES, decoded_size, validate_frozen, validate_keys
from kubette.kinds.printing import age_of, text_at
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Cells, Strategy

_ACCOUNT_ANNOTATION = "kubernetes.io/service-account.name"
_JSON_KEYS = {"kubernetes.io/dockercfg": ".dockercfg", "kubernetes.io/dockerconfigjson": ".dockerconfigjson"}
DEFAULTS = Defaults()


@DEFAULTS.of("core.v1.Secret")
def _default_secret(secret: dict[str, Any]) -> None:
    secret.setdefault("type", "Opaque")
    if texts := secret.pop("stringData", None):
        encoded = {key: base64.b64encode(text.encode(errors="replace")).decode() for key, text in texts.items()}
        secret["data"] = {**secret.get("data", EMPTY), **encoded}


class SecretStrategy(Strategy):
    sees_empties = (("data",),)
    byte_map = "data"
    selectable_fields = {"type": text_at("type")}
    defaults = DEFAULTS

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        data = obj.get("data", EMPTY)
        if old:
            yield from checks.immutable(obj["type"], old.get("type"), "type")
        yield from validate_frozen(obj, old, "data")
        yield from validate_keys(data, "data")
        if decoded_size(data) > MAX_DATA_BYTES:
            yield FieldError.too_long("data", MAX_DATA_BYTES)
        yield from map(FieldError.required, _missing(obj, data))
        key = _JSON_KEYS.get(obj["type"], "")
        if key and key in data and (why := _why_no_object(base64.b64decode(data[key] or ""))):
            yield FieldError.invalid(f"data[{key}]", "<secret contents redacted>", why)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        if obj["type"] == "kubernetes.io/tls":
            from kubette.formats import pem

            if problem := pem.key_pair_problem(obj["data"]["tls.crt"] or "", obj["data"]["tls.key"] or ""):
                yield problem

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), obj["type"], len(obj.get("data", ())), age_of(obj, now)]


def _why_no_object(text: bytes) -> str:
    try:
        value = parse_json(text)
    except ValueError as error:
        # Upstream shows one character. The error for a number out of range would quote more of the secret.
        return go_syntax_error(error) if isinstance(error, json.JSONDecodeError) else "must be a JSON object"
    return "" if isinstance(value, dict | None) else Mismatch.of_type(value, "map[string]interface {}").as_upstream()


def _missing(secret: Obj, data: Obj) -> list[str]:
    """The paths of what the Secret's type calls for and it lacks."""
    keys = []
    match secret["type"]:
        case "kubernetes.io/service-account-token" if not annotations_of(secret).get(_ACCOUNT_ANNOTATION):
            return [f"metadata.annotations[{_ACCOUNT_ANNOTATION}]"]
        case "kubernetes.io/basic-auth" if "username" not in data and "password" not in data:
            keys = ["username", "password"]
        case "kubernetes.io/ssh-auth" if not data.get("ssh-privatekey"):
            keys = ["ssh-privatekey"]
        case "kubernetes.io/tls":
            keys = [key for key in ("tls.crt", "tls.key") if key not in data]
        case secret_type if secret_type in _JSON_KEYS and _JSON_KEYS[secret_type] not in data:
            keys = [_JSON_KEYS[secret_type]]
    return [f"data[{key}]" for key in keys]
