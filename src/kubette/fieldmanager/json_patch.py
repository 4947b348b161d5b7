"""The two patches that need no schema: JSON merge patch (RFC 7386) and JSON Patch (RFC 6902).

JSON Patch has the leniencies of upstream's library: negative indexes, and replacing a key that is absent. As there,
only `replace` can name the whole document.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from kubette.api import errors
from kubette.formats.json_text import check_depth

MAX_OPERATIONS = 10_000
MAX_COPIED_BYTES = 3 << 20
_VERBS = ("add", "remove", "replace", "move", "copy", "test")
_INDEX = re.compile(r"[-+]?[0-9]{1,18}")


class PatchFailure(errors.ApiError):
    """Upstream says `why` only of a webhook's patch. A client is told only if the patch went past a limit."""

    def __init__(self, why: str, *, is_limit: bool = False) -> None:
        message = "the server rejected our request due to an error in our request"
        super().__init__(422, "Invalid", f"{message}: {why}" if is_limit else message, {})
        self.why = why


class _NoParent(Exception):
    """The path leads through something that is absent, or is no object or list."""


class _NoSlot(Exception):
    """The path's last step names no key or index of its parent."""


def merge_patch(target: Any, patch: Any) -> Any:
    if type(patch) is list and type(target) is not dict:
        # Unlike the RFC, upstream drops the null fields of a list's items, unless the list replaces an object.
        items = [merge_patch(None, item) for item in patch]
        return patch if items == patch else items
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
    except (ValueError, RecursionError) as error:
        raise PatchFailure(str(error), is_limit=True) from None
    return editor.root[0]


class _Editor:
    """Copies each container once, the first time that an operation changes something inside it."""

    def __init__(self, document: Any) -> None:
        self.root = [document]
        self.may_have_deepened = False
        self._own: dict[int, Any] = {}
        self._copied_bytes = 0
        self._side = "path"  # which of the operation's two paths is being followed

    def apply(self, operation: dict[str, Any]) -> None:
        if (verb := operation.get("op")) not in _VERBS:
            raise PatchFailure(f"Unexpected kind: {verb if type(verb) is str else 'unknown'}")
        try:
            self._apply(operation)
        except _NoParent:
            if type(path := operation.get(self._side)) is not str:
                raise PatchFailure(f"{verb} operation failed to decode {self._side}: missing value") from None
            missing = "is missing path" if verb == "test" else "doc is missing path"
            if verb in ("move", "copy"):
                missing = f"doc is missing {'from' if self._side == 'from' else 'destination'} path"
            shown = errors.quote(path) if verb in ("add", "remove") else path
            raise PatchFailure(f"{verb} operation does not apply: {missing}: {shown}: missing value") from None
        except _NoSlot as error:
            path = operation.get(self._side)
            if verb == "replace":
                raise PatchFailure(
                    f"replace operation does not apply: doc is missing key: {path}: missing value"
                ) from None
            if verb == "move" and self._side == "from":
                raise PatchFailure(f"error in move for path: '{_steps(path)[-1]}': {error}") from None
            raise PatchFailure(f"error in {verb} for {self._side}: '{path}': {error}") from None

    def _apply(self, operation: dict[str, Any]) -> None:
        if operation.get("op") in ("move", "copy"):
            self._side = "from"
            source = _steps(operation.get("from"))
            value = self._remove(source) if operation["op"] == "move" else self._copy(source)
            self._side = "path"
        else:
            value = operation.get("value")
        path = _steps(operation.get("path"))
        match operation.get("op"):
            case "add" | "move" | "copy":
                self._put(path, value, insert=True)
            case "replace":
                self._put(path, value, insert=False)
            case "remove":
                self._remove(path)
            case "test":
                if _canonical(self._read(path)) != _canonical(value):
                    raise PatchFailure(f"testing value {operation['path']} failed: test failed")

    def _copy(self, path: list[str]) -> Any:
        text = msgspec.json.encode(self._read(path))
        self._copied_bytes += len(text)
        if self._copied_bytes > MAX_COPIED_BYTES:
            raise PatchFailure(f"copy operations added more than {MAX_COPIED_BYTES} bytes", is_limit=True)
        return msgspec.json.decode(text)

    def _read(self, path: list[str]) -> Any:
        """An absent last key reads as null."""
        parent = self._parent(path, lambda child: child)
        return parent.get(path[-1]) if type(parent) is dict else parent[_slot(parent, path[-1])]

    def _put(self, path: list[str], value: Any, *, insert: bool) -> None:
        parent, step = self._parent(path, self._owned), path[-1]
        self.may_have_deepened |= isinstance(value, dict | list)
        if type(parent) is dict:
            parent[step] = value
        elif insert and parent is self.root:
            raise _NoParent
        elif insert:
            parent.insert(len(parent) if step == "-" else _index(step, len(parent) + 1), value)
        else:
            parent[_slot(parent, step)] = value

    def _remove(self, path: list[str]) -> Any:
        parent = self._parent(path, self._owned)
        if parent is self.root:
            raise PatchFailure("the whole document cannot be removed")
        return parent.pop(_slot(parent, path[-1]))

    def _parent(self, path: list[str], visit: Callable[[Any], Any]) -> Any:
        parent: Any = self.root
        for step in path[:-1]:
            try:
                slot = _slot(parent, step)
            except _NoSlot:
                raise _NoParent from None
            if not isinstance(parent[slot], dict | list):
                raise _NoParent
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
        raise _NoParent
    return ["0", *(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])]


def _slot(container: Any, step: str) -> Any:
    if type(container) is list:
        return _index(step, len(container))
    if step not in container:
        raise _NoSlot(f"Unable to remove nonexistent key: {step}: missing value")
    return step


def _index(step: str, length: int) -> int:
    if not _INDEX.fullmatch(step):
        why = f"strconv.Atoi: parsing {errors.quote(step)}: invalid syntax"
        raise _NoSlot(f"value was not a proper array index: '{step}': {why}")
    if not -length <= int(step) < length:
        raise _NoSlot(f"Unable to access invalid index: {step}: invalid index referenced")
    return int(step) % length


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")
