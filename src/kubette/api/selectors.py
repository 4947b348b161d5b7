"""Label, field and node selectors: parsing, matching and printing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubette.api import names
from kubette.api.errors import quote

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_TOKEN = re.compile(r"!=|==|[=!(),<>]|[^=!(),<>\s]+")
_SYMBOLS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt"}
_PUNCTUATION = {*_SYMBOLS, "!", "(", ")", ","}


class Requirement(NamedTuple):
    key: str
    operator: str  # In, NotIn, Exists, DoesNotExist, Gt or Lt
    values: tuple[str, ...] = ()
    symbol: str = ""  # "=" or "!=", if it prints as one

    def matches(self, labels: Mapping[str, str]) -> bool:
        value, operator = labels.get(self.key), self.operator
        if operator == "In":
            return value in self.values
        if operator == "NotIn":
            return value not in self.values
        if operator == "Exists":
            return value is not None
        if operator == "DoesNotExist":
            return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if operator == "Gt" else int(value) < int(self.values[0])

    def __str__(self) -> str:
        if self.symbol:
            return f"{self.key}{self.symbol}{self.values[0]}"
        if self.operator in ("In", "NotIn"):
            return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


@dataclass(frozen=True, slots=True)
class Selector:
    """Hashable, so it can key a cache. With no requirements it selects everything."""

    requirements: tuple[Requirement, ...] = ()
    nothing: bool = False

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:
            if not requirement.matches(labels):
                return False
        return not self.nothing

    @property
    def everything(self) -> bool:
        return not self.requirements and not self.nothing

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    @classmethod
    def of(cls, requirements: Iterable[Requirement]) -> Selector:
        return cls(tuple(sorted(requirements, key=lambda requirement: requirement.key)))

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> Selector:
        return cls.of(Requirement(key, "In", (value,), "=") for key, value in labels.items())

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any] | None) -> Selector:
        """From matchLabels and matchExpressions. As upstream, None selects nothing and {} everything."""
        if spec is None:
            return cls(nothing=True)
        labels = cls.from_labels(spec.get("matchLabels") or {}).requirements
        return cls.of((*labels, *requirements_of(spec.get("matchExpressions"))))


def requirements_of(expressions: Iterable[Mapping[str, Any]] | None) -> list[Requirement]:
    return [Requirement(item["key"], item["operator"], tuple(item.get("values") or ())) for item in expressions or ()]


def matches_node_term(term: Mapping[str, Any], node_name: str, labels: Mapping[str, str]) -> bool:
    """An empty term matches no node."""
    by_label, by_field = requirements_of(term.get("matchExpressions")), requirements_of(term.get("matchFields"))
    return (
        bool(by_label or by_field)
        and all(requirement.matches(labels) for requirement in by_label)
        and all(requirement.matches({"metadata.name": node_name}) for requirement in by_field)
    )


def matches_node_selector(selector: Mapping[str, Any], node_name: str, labels: Mapping[str, str]) -> bool:
    return any(matches_node_term(term, node_name, labels) for term in selector.get("nodeSelectorTerms") or ())


def parse_labels(text: str) -> Selector:
    """The labelSelector syntax. Raises ValueError."""
    tokens = _TOKEN.findall(text)[::-1]  # reversed, so that the next one is popped
    requirements = []
    while tokens:
        requirements.append(_checked(_parse_requirement(tokens)))
        if tokens and (separator := tokens.pop()) != ",":
            raise ValueError(f"found '{separator}', expected: ',' or 'end of string'")
        if not tokens and text.rstrip().endswith(","):
            raise ValueError("found '', expected: identifier after ','")
    return Selector.of(requirements)


def _take(tokens: list[str]) -> str:
    return tokens.pop() if tokens else ""


def _parse_requirement(tokens: list[str]) -> Requirement:
    negated = tokens[-1] == "!" and bool(tokens.pop())
    key = _take(tokens)
    if not key or key in _PUNCTUATION:
        raise ValueError(f"unable to parse requirement: found '{key}', expected: identifier")
    if negated or not tokens or tokens[-1] == ",":
        return Requirement(key, "DoesNotExist" if negated else "Exists")
    symbol = tokens.pop()
    if symbol in ("in", "notin"):
        return Requirement(key, "In" if symbol == "in" else "NotIn", _parse_values(tokens))
    if symbol not in _SYMBOLS:
        raise ValueError(f"unable to parse requirement: found '{symbol}', expected: in, notin, =, ==, !=, gt, lt")
    value = tokens.pop() if tokens and tokens[-1] != "," else ""
    if value in _PUNCTUATION:
        raise ValueError(f"unable to parse requirement: found '{value}', expected: identifier")
    return Requirement(key, _SYMBOLS[symbol], (value,), symbol)


def _parse_values(tokens: list[str]) -> tuple[str, ...]:
    if (token := _take(tokens)) != "(":
        raise ValueError(f"unable to parse requirement: found '{token}' expected: '('")
    values = []
    while token != ")":
        values.append(tokens.pop() if tokens and tokens[-1] not in _PUNCTUATION else "")
        if (token := _take(tokens)) not in (",", ")"):
            raise ValueError(f"unable to parse requirement: found '{token}', expected: ',' or ')'")
    return tuple(sorted(set(values)))


def _checked(requirement: Requirement) -> Requirement:
    if problems := names.qualified_name(requirement.key):
        raise ValueError(f"unable to parse requirement: key: Invalid value: {quote(requirement.key)}: {problems[0]}")
    for index, value in enumerate(requirement.values):
        problems = names.label_value(value)
        if requirement.operator in ("Gt", "Lt") and not _INTEGER.fullmatch(value):
            problems = ("for 'Gt', 'Lt' operators, the value must be an integer",)
        if problems:
            where = f"values[{index}][{requirement.key}]"
            raise ValueError(f"unable to parse requirement: {where}: Invalid value: {quote(value)}: {problems[0]}")
    return requirement


class FieldTerm(NamedTuple):
    field: str
    equal: bool
    value: str


def parse_fields(text: str) -> list[FieldTerm]:
    """The fieldSelector syntax. Raises ValueError."""
    terms = []
    for part in re.findall(r"(?:\\.?|[^\\,])+", text, re.DOTALL):
        if not (match := re.fullmatch(r"(.*?)(!=|==|=)(.*)", part, re.DOTALL)):
            raise ValueError(f"invalid selector: '{text}'; can't understand '{part}'")
        if rest := re.sub(r"\A(?:\\[\\,=]|[^\\=])*", "", match[3]):
            if rest[0] == "=":  # upstream prints the character's number
                raise ValueError(f"invalid field selector: unescaped character in value: {ord('=')}")
            raise ValueError(f"invalid field selector: invalid escape sequence: {rest[:2]}")
        terms.append(FieldTerm(match[1], match[2] != "!=", re.sub(r"\\(.)", r"\1", match[3])))
    return terms
