"""The two patches that need no schema: JSON merge patch (RFC 7386) and JSON Patch (RFC 6902).

JSON Patch has the leniencies of upstream's library: negative indexes, and replacing a key that is absent.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from kubette.api import errors
from kubette.formats.json_text import check_depth

MAX_OPERATIONS = 10_000
MAX_COPIED_BYTES = 3 << 20
_INDEX = re.compile(r"[-+]?[0-9]{1,18}")


class _Failure(Exception):
    pass


def merge_patch(target: Any, patch: Any) -> Any:
    if type(patch) is not dict:
        return patch
    result = dict(target) if type(target) is dict else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merge_patch(result.get(key), value)
    return result


def json_patch(document: Any, operations: Any) -> Any:
    if type(operations) is not list or any(type(operation) is not dict for operation in operations):
        raise errors.bad_request("error decoding patch: a JSON patch is a list of objects")
    if len(operations) > MAX_OPERATIONS:
        limit = f"The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {len(operations)}"
        raise errors.too_large(limit)
    editor = _Editor(document)
    try:
        for operation in operations:
            editor.apply(operation)
        if editor.may_have_deepened:
            check_depth(editor.root[0])
    except (_Failure, ValueError, RecursionError) as failure:
        message = f"the server rejected our request due to an error in our request: {failure}"
        raise errors.ApiError(422, "Invalid", message, {}) from None
    return editor.root[0]


class _Editor:
    """Copies each container once, the first time that an operation changes something inside it."""

    def __init__(self, document: Any) -> None:
        self.root = [document]
        self.may_have_deepened = False
        self._own: dict[int, Any] = {}
        self._copied_bytes = 0

    def apply(self, operation: dict[str, Any]) -> None:
        path, value = _steps(operation.get("path")), operation.get("value")
        match operation.get("op"):
            case "add":
                self._put(path, value, insert=True)
            case "replace":
                self._put(path, value, insert=False)
            case "remove":
                self._remove(path)
            case "move":
                self._put(path, self._remove(_steps(operation.get("from"))), insert=True)
            case "copy":
                text = msgspec.json.encode(self._read(_steps(operation.get("from"))))
                self._copied_bytes += len(text)
                if self._copied_bytes > MAX_COPIED_BYTES:
                    raise _Failure(f"copy operations added more than {MAX_COPIED_BYTES} bytes")
                self._put(path, msgspec.json.decode(text), insert=True)
            case "test":
                if _canonical(self._read(path)) != _canonical(value):
                    raise _Failure(f"testing value {operation['path']} failed")
            case other:
                raise _Failure(f"unexpected operation {other}")

    def _read(self, path: list[str]) -> Any:
        """An absent last key reads as null."""
        parent = self._parent(path, lambda child: child)
        return parent.get(path[-1]) if type(parent) is dict else parent[_slot(parent, path[-1])]

    def _put(self, path: list[str], value: Any, *, insert: bool) -> None:
        parent, step = self._parent(path, self._owned), path[-1]
        self.may_have_deepened |= isinstance(value, dict | list)
        if type(parent) is dict:
            parent[step] = value
        elif insert and parent is not self.root:
            parent.insert(len(parent) if step == "-" else _index(step, len(parent) + 1), value)
        else:
            parent[_slot(parent, step)] = value

    def _remove(self, path: list[str]) -> Any:
        parent = self._parent(path, self._owned)
        if parent is self.root:
            raise _Failure("the whole document cannot be removed")
        return parent.pop(_slot(parent, path[-1]))

    def _parent(self, path: list[str], visit: Callable[[Any], Any]) -> Any:
        parent: Any = self.root
        for step in path[:-1]:
            slot = _slot(parent, step)
            if not isinstance(parent[slot], dict | list):
                raise _Failure(f"doc is missing path: {step}")
            if (child := visit(parent[slot])) is not parent[slot]:
                parent[slot] = child
            parent = child
        return parent

    def _owned(self, container: Any) -> Any:
        if id(container) not in self._own:
            container = container.copy()
            self._own[id(container)] = container
        return container


def _steps(pointer: Any) -> list[str]:
    """The first step leads from the editor's root list to the document."""
    if type(pointer) is not str or (pointer and "/" not in pointer):
        raise _Failure(f"invalid path {pointer}")
    return ["0", *(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])]


def _slot(container: Any, step: str) -> Any:
    if type(container) is list:
        return _index(step, len(container))
    if step not in container:
        raise _Failure(f"doc is missing key: {step}")
    return step


def _index(step: str, length: int) -> int:
    if not _INDEX.fullmatch(step) or not -length <= int(step) < length:
        raise _Failure(f"invalid index referenced: {step}")
    return int(step) % length


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")
