"""ConfigMap, and the rules for data that Secret shares."""

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, name_of
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Strategy

MAX_DATA_BYTES = 1 << 20


class ConfigMapStrategy(Strategy):
    sees_empties = (("binaryData",),)
    byte_map = "binaryData"

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        data, binary = obj.get("data", EMPTY), obj.get("binaryData", EMPTY)
        yield from validate_frozen(obj, old, "data", "binaryData")
        yield from validate_keys(data, "data")
        for key in binary:
            if key in data:
                yield FieldError.invalid(f"data[{key}]", key, "duplicate of key present in binaryData")
        yield from validate_keys(binary, "binaryData")
        if sum(len(text.encode(errors="replace")) for text in data.values()) + decoded_size(binary) > MAX_DATA_BYTES:
            yield FieldError.too_long("[]", MAX_DATA_BYTES)

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), len(obj.get("data", ())) + len(obj.get("binaryData", ())), age_of(obj, now)]


def validate_keys(data: Obj, path: str) -> Errors:
    for key in data:
        if checks.config_key(key):
            yield from checks.follows(checks.config_key, key, f"{path}[{key}]")


def validate_frozen(obj: Obj, old: Obj | None, *keys: str) -> Errors:
    if old and old.get("immutable"):
        for key in ("immutable", *keys):
            if obj.get(key) != old.get(key):
                yield FieldError.forbidden(key, "field is immutable when `immutable` is set")


def decoded_size(data: Obj) -> int:
    """Of base64 values."""
    return sum(len(text.rstrip("=")) * 3 // 4 for text in data.values() if text)
