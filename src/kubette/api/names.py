"""The syntax of names, label keys and label values. Each check returns upstream's complaints, or none."""

import functools
import re
from collections.abc import Callable

NameRule = Callable[[str], tuple[str, ...]]
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_QUALIFIED = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_ENDS = "start and end with an alphanumeric character"


def name_rule(pattern: str, limit: int, rule: str, *examples: str, unit: str = "characters") -> NameRule:
    matches = re.compile(pattern).fullmatch
    shown = ",  or ".join(f"'{example}'" for example in examples)
    mismatch = f"{rule} (e.g. {shown}, regex used for validation is '{pattern}')"

    def check(name: str) -> tuple[str, ...]:
        too_long = (f"must be no more than {limit} {unit}",) if len(name) > limit else ()
        return too_long if matches(name) else (*too_long, mismatch)

    return check


_dns_label = name_rule(
    _LABEL,
    63,
    f"a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must {_ENDS}",
    "my-name",
    "123-abc",
)
dns_subdomain = name_rule(
    _SUBDOMAIN,
    253,
    f"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must {_ENDS}",
    "example.com",
)
dns_1035_label = name_rule(
    "[a-z]([-a-z0-9]*[a-z0-9])?",
    63,
    "a DNS-1035 label must consist of lower case alphanumeric characters or '-', "
    "start with an alphabetic character, and end with an alphanumeric character",
    "my-name",
    "abc-123",
)
_label_value = name_rule(
    f"({_QUALIFIED})?",
    63,
    f"a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must {_ENDS}",
    "MyValue",
    "my_value",
    "12345",
)
_name_part = name_rule(
    _QUALIFIED,
    63,
    f"must consist of alphanumeric characters, '-', '_' or '.', and must {_ENDS}",
    "MyName",
    "my.name",
    "123-abc",
)


def _dns_label_without_dots(name: str) -> tuple[str, ...]:
    problems = _dns_label(name)
    if problems and "." in name and not dns_subdomain(name):
        return (*problems[:-1], "must not contain dots")
    return problems


def _qualified_name(name: str) -> tuple[str, ...]:
    """A label or annotation key: a name with an optional DNS prefix."""
    prefix, slash, part = name.rpartition("/")
    if "/" in prefix:
        optional = "with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"
        return (f"a qualified name {_name_part('')[0]} {optional}",)
    problems = []
    if slash:
        problems += [f"prefix part {text}" for text in (dns_subdomain(prefix) if prefix else ["must be non-empty"])]
    if not part:
        problems.append("name part must be non-empty")
    return (*problems, *(f"name part {text}" for text in _name_part(part)))


def _remembering(rule: NameRule) -> NameRule:
    """For texts that many objects repeat. A long one is not kept."""
    remembered = functools.lru_cache(maxsize=4096)(rule)
    return lambda name: remembered(name) if len(name) < 100 else rule(name)


dns_label = _remembering(_dns_label_without_dots)
label_value = _remembering(_label_value)
qualified_name = _remembering(_qualified_name)


def path_segment(name: str) -> tuple[str, ...]:
    if name in (".", ".."):
        return (f"may not be '{name}'",)
    return tuple(f"may not contain '{character}'" for character in "/%" if character in name)
