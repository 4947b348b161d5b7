"""JSON values as Go prints them in upstream's error messages."""

import json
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
_PLACES = {
    "Expecting value": "looking for beginning of value",
    "Expecting property name": "looking for beginning of object key string",
    "Expecting ':'": "after object key",
    "Expecting ','": "after object key:value pair",
    "Extra data": "after top-level value",
    "Invalid control character": "in string literal",
}


def go_syntax_error(error: ValueError) -> str:
    """An error of `parse_json`. People search the web for these when a shell has eaten a patch's quotes."""
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if error.pos >= len(error.doc) or error.msg.startswith("Unterminated"):
        return "unexpected end of JSON input"
    place = next((words for start, words in _PLACES.items() if error.msg.startswith(start)), None)
    if place is None:
        return str(error)
    if error.msg.startswith("Expecting ','") and _ends_in_array(error.doc[: error.pos]):
        place = "after array element"
    character = error.doc[error.pos]
    shown = "'\\''" if character == "'" else repr(character)
    return f"invalid character {shown} {place}"


def _ends_in_array(text: str) -> bool:
    try:
        json.loads(text + "]")
    except json.JSONDecodeError as error:
        return error.pos > len(text)
    return True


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
