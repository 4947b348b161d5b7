"""Parses an expression into a tree of `Node`s."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from kubette.cel.functions import Overload
from kubette.cel.types import DYN, Type
from kubette.cel.values import MAX_INT, MAX_UINT, Uint

MAX_LENGTH, MAX_DEPTH = 100_000, 100
T = TypeVar("T")
Kind = Literal["literal", "name", "select", "has", "call", "list", "map", "loop"]
KEYWORDS = frozenset(("true", "false", "null", "in"))
RESERVED = KEYWORDS | {
    *("as", "break", "const", "continue", "else", "for", "function", "if", "import"),
    *("let", "loop", "package", "namespace", "return", "var", "void", "while"),
}
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n\f]+|//[^\n]*)
    |(?P<string>[bB]?(?:[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"\r\n]*"|'[^'\r\n]*')
        |"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^\\"\r\n])*+"|'(?:\\.|[^\\'\r\n])*+'))
    |(?P<double>[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)
    |(?P<integer>(?:0x[0-9a-fA-F]+|[0-9]+)[uU]?)
    |(?P<word>[A-Za-z_][A-Za-z_0-9]*)
    |(?P<symbol>&&|\|\||[<>=!]=|[-+*/%!<>?:.,()\[\]{}])""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\([xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\\'\"`?", "\a\b\f\n\r\t\v\\'\"`?", strict=True))
_PRECEDENCE = {"||": 1, "&&": 2, **dict.fromkeys(("<", "<=", ">", ">=", "==", "!=", "in"), 3)}
_PRECEDENCE |= {"+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
_CONSTANTS = {"true": True, "false": False, "null": None}
# By name and count of arguments: how many of those are variables.
_LOOPS = {
    **dict.fromkeys(
        ((name, 2) for name in ("all", "exists", "exists_one", "map", "filter", "optMap", "optFlatMap")), 1
    ),
    **dict.fromkeys(((name, 3) for name in ("all", "exists", "exists_one", "existsOne")), 2),
    **{(f"transform{into}", count): 2 for into in ("List", "Map", "MapEntry") for count in (3, 4)},
    ("map", 3): 1,
}


class CompileError(Exception):
    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = position, problem

    def shown_in(self, source: str) -> str:
        before = source[: self.position]
        number, column = before.count("\n"), len(before.rpartition("\n")[2])
        line = source.split("\n")[number]
        return f"ERROR: <input>:{number + 1}:{column + 1}: {self.problem}\n | {line}\n | {'.' * column}^"


@dataclass(slots=True, eq=False)
class Node:
    """A method's receiver is its first argument. So is a loop's range; then come its filter, if any, and its body."""

    kind: Kind
    position: int
    name: str = ""
    args: Sequence[Node] = ()
    value: Any = None  # a literal's value, a loop's variables, or the key that a field name stands for
    is_method: bool = False
    optional: bool = False  # a select with `.?`
    skippable: bool = False  # a list's item or a map's value, marked with `?`
    depth: int = field(init=False)
    type: Type = DYN  # this and `overloads` come from the checker
    overloads: Sequence[Overload] = ()

    def __post_init__(self) -> None:
        self.depth = 1 + max((arg.depth for arg in self.args), default=0)
        if self.depth > 2 * MAX_DEPTH:
            raise CompileError(self.position, "max recursion depth exceeded")


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse(source: str, *, bindings: bool = False) -> Node:
    """Raises `CompileError`. `bindings` allows the macro `cel.bind(name, value, body)`."""
    if len(source) > MAX_LENGTH:
        raise CompileError(0, f"expression code point size exceeds limit: size: {len(source)}, limit {MAX_LENGTH}")
    parser = _Parser(source, bindings=bindings)
    tree = parser.expression()
    parser.expect("<EOF>")
    return tree


def _tokens(source: str) -> list[_Token]:
    tokens, position = [], 0
    while position < len(source):
        if not (match := _TOKEN.match(source, position)):
            raise CompileError(position, f"Syntax error: token recognition error at: '{source[position:][:20]}'")
        if match.lastgroup != "space":
            tokens.append(_Token(match.lastgroup or "", match[0], position))
        position = match.end()
    return [*tokens, _Token("end", "<EOF>", position)]


class _Parser:
    def __init__(self, source: str, *, bindings: bool) -> None:
        self._bindings = bindings
        self._ahead = _tokens(source)[::-1]  # reversed, so that the next one is popped
        self._depth = 0

    def _take(self, text: str) -> _Token | None:
        return self._ahead.pop() if self._ahead[-1].text == text else None

    def _unexpected(self, wanted: str) -> CompileError:
        token = self._ahead[-1]
        return CompileError(token.position, f"Syntax error: mismatched input '{token.text}' expecting {wanted}")

    def expect(self, text: str) -> None:
        if not self._take(text):
            raise self._unexpected(f"'{text}'")

    def expression(self) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise CompileError(self._ahead[-1].position, f"expression recursion limit exceeded: {MAX_DEPTH}")
        node = self._binary(1)
        if mark := self._take("?"):
            chosen = self._binary(1)
            self.expect(":")
            node = Node("call", mark.position, "_?_:_", [node, chosen, self.expression()])
        self._depth -= 1
        return node

    def _binary(self, weakest: int) -> Node:
        node = self._unary()
        while (strength := _PRECEDENCE.get(self._ahead[-1].text, 0)) >= weakest:
            operator = self._ahead.pop()
            args = [node, self._binary(strength + 1)]
            while operator.text in ("&&", "||") and self._take(operator.text):
                args.append(self._binary(strength + 1))
            node = Node("call", operator.position, "@in" if operator.text == "in" else f"_{operator.text}_", args)
        return node

    def _unary(self) -> Node:
        first, count = self._ahead[-1], 0
        while first.text in ("!", "-") and self._take(first.text):
            count += 1
        if first.text == "-" and count % 2 and self._ahead[-1].kind in ("integer", "double"):
            return self._suffixed(_number(self._ahead.pop(), -1))
        node = self._suffixed(self._primary())
        return Node("call", first.position, f"{first.text}_", [node]) if count % 2 else node

    def _suffixed(self, node: Node) -> Node:
        while True:
            if mark := self._take("["):
                name = "_[?_]" if self._take("?") else "_[_]"
                node = Node("call", mark.position, name, [node, self.expression()])
                self.expect("]")
            elif mark := self._take("."):
                optional, name = bool(self._take("?")), self._word().text
                if not optional and (opening := self._take("(")):
                    args = self._listed(self.expression, ")")
                    binds = self._bindings and (node.kind, node.name, name, len(args)) == ("name", "cel", "bind", 3)
                    node = _binding(opening.position, *args) if binds else _method(opening.position, name, node, args)
                else:
                    node = Node("select", mark.position, name, [node], name, optional=optional)
            else:
                return node

    def _word(self) -> _Token:
        if self._ahead[-1].kind != "word" or self._ahead[-1].text in KEYWORDS:
            raise self._unexpected("IDENTIFIER")
        return self._ahead.pop()

    def _listed(self, item: Callable[[], T], closing: str) -> list[T]:
        items = []
        while not self._take(closing):
            items.append(item())
            if not self._take(","):
                self.expect(closing)
                break
            if closing == ")" and self._ahead[-1].text == ")":
                raise self._unexpected("an expression")
        return items

    def _item(self) -> Node:
        skippable = bool(self._take("?"))
        item = self.expression()
        item.skippable = skippable
        return item

    def _entry(self) -> tuple[Node, Node]:
        key = self._item()
        self.expect(":")
        value = self.expression()
        key.skippable, value.skippable = False, key.skippable
        return key, value

    def _primary(self) -> Node:
        token = self._ahead[-1]
        if token.kind in ("integer", "double"):
            return _number(self._ahead.pop(), 1)
        if token.kind == "string" or token.text in _CONSTANTS:
            self._ahead.pop()
            return Node(
                "literal", token.position, value=_text(token) if token.kind == "string" else _CONSTANTS[token.text]
            )
        if self._take("("):
            node = self.expression()
            self.expect(")")
            return node
        if self._take("["):
            return Node("list", token.position, args=self._listed(self._item, "]"))
        if self._take("{"):
            return Node(
                "map", token.position, args=[part for entry in self._listed(self._entry, "}") for part in entry]
            )
        if not self._take(".") and token.kind != "word":
            raise self._unexpected("an expression")
        name = self._word().text
        if name in RESERVED:
            raise CompileError(token.position, f"reserved identifier: {name}")
        if not (opening := self._take("(")):
            return Node("name", token.position, name)
        args = self._listed(self.expression, ")")
        if name != "has" or len(args) != 1:
            return Node("call", opening.position, name, args)
        if args[0].kind != "select" or args[0].optional:
            raise CompileError(args[0].position, "invalid argument to has() macro")
        return Node("has", opening.position, args[0].name, args[0].args, args[0].name)


def _method(position: int, name: str, receiver: Node, args: Sequence[Node]) -> Node:
    if not (count := _LOOPS.get((name, len(args)))):
        return Node("call", position, name, [receiver, *args], is_method=True)
    variables = [arg.name for arg in args[:count] if arg.kind == "name"]
    if len(variables) < count:
        raise CompileError(args[0].position, "argument must be a simple name")
    if len(set(variables)) < count:
        raise CompileError(args[1].position, f"duplicate variable name: {variables[0]}")
    return Node("loop", position, name.replace("exists_one", "existsOne"), [receiver, *args[count:]], variables)


def _binding(position: int, variable: Node, value: Node, body: Node) -> Node:
    if variable.kind != "name":
        raise CompileError(variable.position, "cel.bind() variable names must be simple identifiers")
    return Node("loop", position, "bind", [value, body], [variable.name])


def _number(token: _Token, sign: int) -> Node:
    text = token.text
    if token.kind == "double":
        if float(text) == float("inf"):
            raise CompileError(token.position, "invalid double literal")
        return Node("literal", token.position, value=sign * float(text))
    unsigned = text[-1] in "uU"
    number = sign * int(text.rstrip("uU")[:100], 16 if text.startswith("0x") else 10)
    if not (0 <= number <= MAX_UINT if unsigned else -MAX_INT - 1 <= number <= MAX_INT):
        raise CompileError(token.position, f"invalid {'uint' if unsigned else 'int'} literal")
    return Node("literal", token.position, value=Uint(number) if unsigned else number)


def _text(token: _Token) -> str | bytes:
    quoted = token.text.lstrip("bBrR")
    prefix = token.text[: -len(quoted)].lower()
    width = 3 if len(quoted) >= 6 and quoted[0] == quoted[1] == quoted[2] else 1
    binary = "b" in prefix
    # Bytes pass through Latin-1, in which an escape's number is its byte.
    body = quoted[width:-width].encode().decode("latin-1") if binary else quoted[width:-width]

    def unescaped(escape: re.Match[str]) -> str:
        code = escape[1]
        if code in _ESCAPED:
            return _ESCAPED[code]
        number = -1 if len(code) == 1 else int(code, 8) if code[0].isdigit() else int(code[1:], 16)
        if not 0 <= number <= 0x10FFFF or 0xD800 <= number <= 0xDFFF or (binary and code[0] in "uU"):
            raise CompileError(token.position, f"Syntax error: token recognition error at: '{escape[0]}'")
        return chr(number)

    text = body if "r" in prefix else _ESCAPE.sub(unescaped, body)
    return text.encode("latin-1") if binary else text
