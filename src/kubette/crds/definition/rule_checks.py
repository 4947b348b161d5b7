"""Refuses a CRD whose CEL rules do not compile, or could cost too much on the largest object that it allows."""

from collections.abc import Iterator, Sequence

from kubette.api.errors import FieldError
from kubette.cel.estimate import estimate
from kubette.cel.program import InvalidExpression, Program
from kubette.cel.types import DYN
from kubette.crds.cel_rules import Rule, rules_of
from kubette.crds.cel_types import MAX_REQUEST_BYTES
from kubette.crds.definition.keywords import children
from kubette.crds.structural import RULES, Structural

RULE_LIMIT, SCHEMA_LIMIT = 10_000_000, 100_000_000
_CULPRITS_NAMED = 4
_ADVICE = (
    "try simplifying the rule, or adding maxItems, maxProperties, and maxLength "
    "where arrays, maps, and strings are declared"
)


def validate_rules(root: Structural, path: str, faulty: Sequence[str]) -> Iterator[FieldError]:
    """A node's rules are passed over if one of the `faulty` paths is at or below it."""
    costs: dict[str, int] = {}
    for schema, at, repeats, untraceable in _nodes_with_rules(root, path, 1, ""):
        if not any(field.startswith(f"{at}.") for field in faulty):
            for index, rule in enumerate(rules_of(schema)):
                count = MAX_REQUEST_BYTES // (rule.view.min_bytes + 1) if repeats is None else repeats
                yield from _validate_rule(rule, f"{at}.{RULES}[{index}]", count, untraceable, costs)
    if (total := sum(costs.values())) > SCHEMA_LIMIT:
        for at in sorted(costs, key=lambda at: -costs[at])[:_CULPRITS_NAMED]:
            if costs[at] >= SCHEMA_LIMIT // 100:
                why = "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema"
                yield FieldError.forbidden(at, why)
        what = f"{RULES} estimated rule cost total for entire OpenAPIv3 schema"
        yield FieldError.forbidden(path, _over_budget(what, total / SCHEMA_LIMIT))


def _nodes_with_rules(
    schema: Structural, path: str, repeats: int | None, untraceable: str
) -> Iterator[tuple[Structural, str, int | None, str]]:
    """With how often each can occur, if that is bounded, and the list above it whose items have no identity, if any."""
    if RULES in schema.source:
        yield schema, path, repeats, untraceable
    if schema.type == "array" or schema.values:
        most = schema.source.get("maxItems" if schema.type == "array" else "maxProperties")
        repeats = None if repeats is None or most is None else repeats * max(most, 0)
    if schema.type == "array" and schema.list_type != "map":
        untraceable = untraceable or path
    for child, at in children(schema, path):
        if child.has_rules:
            yield from _nodes_with_rules(child, at, repeats, untraceable)


def _validate_rule(
    rule: Rule, path: str, repeats: int, untraceable: str, costs: dict[str, int]
) -> Iterator[FieldError]:
    def weigh(program: Program, key: str, times: int) -> Iterator[FieldError]:
        cost = costs[f"{path}.{key}"] = estimate(program.tree, rule.view.type or DYN) * times
        if cost > RULE_LIMIT:
            yield FieldError.forbidden(f"{path}.{key}", _over_budget(f"estimated {key} cost", cost / RULE_LIMIT))

    key, transition = "rule", False
    try:
        yield from weigh(rule.program, key, repeats)
        key, transition = "messageExpression", rule.is_transition
        if rule.message_program:
            yield from weigh(rule.message_program, key, 1)
    except InvalidExpression as error:
        if rule.view.type:
            yield FieldError.invalid(f"{path}.{key}", rule.source[key], str(error))
        else:
            yield FieldError("InternalError", path.rpartition("[")[0], f"Internal error: {error}")
    if transition and untraceable:
        why = f"oldSelf cannot be used on the uncorrelatable portion of the schema within {untraceable}"
        yield FieldError.invalid(f"{path}.rule", rule.source["rule"], why)
    elif not transition and "optionalOldSelf" in rule.source:
        why = "may not be set if oldSelf is not used in rule"
        yield FieldError.invalid(f"{path}.optionalOldSelf", rule.old_is_optional, why)


def _over_budget(what: str, factor: float) -> str:
    shown = "more than 100x" if factor > 100 else f"{factor:f}x" if factor < 1.5 else f"{factor:.1f}x"
    return f"{what} exceeds budget by factor of {shown} ({_ADVICE})"
