"""JSON values as Go prints them in upstream's error messages."""

from typing import Any

import msgspec

_TYPES = {
    str: "string",
    bool: "bool",
    int: "int64",
    float: "float64",
    dict: "map[string]interface {}",
    list: "[]interface {}",
}


def go_type(value: Any) -> str:
    return _TYPES.get(type(value), "<nil>")


def go_text(value: Any, *, literal: bool = False) -> str:
    """As `%v`, or with `literal` as `%#v`."""
    if type(value) is dict:
        items = [f"{go_text(key, literal=literal)}:{go_text(value[key], literal=literal)}" for key in sorted(value)]
    elif type(value) is list:
        items = [go_text(item, literal=literal) for item in value]
    elif value is None:
        return "interface {}(nil)" if literal else "<nil>"
    else:
        return value if type(value) is str and not literal else msgspec.json.encode(value).decode()
    if literal:
        return f"{go_type(value)}{{{', '.join(items)}}}"
    return f"{'map' if type(value) is dict else ''}[{' '.join(items)}]"
