"""Limits and robustness. What expressions mean is checked in test_against_upstream.py."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.cel.estimate import estimate
from kubette.cel.functions import OVERLOADS
from kubette.cel.program import Budget, InvalidExpression, OutOfBudget, Program
from kubette.cel.types import DYN
from kubette.cel.values import CostExceeded, EvalError

SAMPLES = (
    *(
        "0",
        "-1",
        "9223372036854775807",
        "1u",
        "1e308 * 10.0",
        "0.5",
        "true",
        "null",
        "''",
        "'%s%d'",
        "'UTC'",
        "b'\\xff'",
    ),
    *("[]", "[1]", "['a']", "[null]", "[[1]]", "{}", "{'a': 1}", "duration('1s')", "timestamp(0)", "optional.none()"),
    *("optional.of([1])", "quantity('1')", "semver('1.0.0')", "url('/a')", "ip('::1')", "cidr('::/0')", "format.uri()"),
)


def run(source, budget=None, **variables):
    return Program(source, dict.fromkeys(variables, DYN)).evaluate(variables, budget or Budget())


def test_an_error_points_at_its_place():
    with pytest.raises(InvalidExpression) as raised:
        run("true &&\n  1 + 'a'")
    assert str(raised.value) == (
        "compilation failed: ERROR: <input>:2:5: found no matching overload for '_+_' applied to '(int, string)'\n"
        " |   1 + 'a'\n | ....^"
    )


@pytest.mark.parametrize(
    "source", ["(" * 999 + "1" + ")" * 999, "1" + "+1" * 999, "[" * 999, " " * 200_000 + "1"], ids=len
)
def test_huge_expressions_are_refused(source):
    with pytest.raises(InvalidExpression, match="exceed"):
        run(source)


def test_a_long_chain_of_alternatives_is_not_deep():
    assert run(" || ".join(f"n == {index}" for index in range(500)), n=499) is True


def test_a_pattern_that_would_backtrack_does_not():
    assert run("text.matches('^(a+)+$')", text="a" * 100_000 + "b") is False


@pytest.mark.parametrize(
    "source",
    [
        "text.replace('', text) == ''",
        "text.split('').join(text) == ''",
        "[[1]]" + ".map(x, x + x)" * 60 + " == []",
        "[dyn(1)]" + ".map(x, dyn([x, x]))" * 60 + ".all(x, x == x)",
    ],
    ids=len,
)
def test_values_cannot_grow_without_bound(source):
    with pytest.raises(CostExceeded):
        run(source, text="a" * 100_000)


def test_bind_names_a_value_only_where_it_is_allowed():
    source = "cel.bind(x, x + 1, x * x)"
    assert Program(source, {"x": DYN}, bindings=True).evaluate({"x": 2}, Budget()) == 9
    with pytest.raises(InvalidExpression, match="undeclared reference to 'cel'"):
        run(source, x=2)


def test_expressions_share_a_budget():
    budget = Budget(100)
    assert run("items.all(x, x > 0)", budget, items=[1] * 15)
    with pytest.raises(OutOfBudget):
        run("items.all(x, x > 0)", budget, items=[1] * 15)


@given(st.lists(st.sampled_from([*SAMPLES, *"()[]{}.,?:!-+<x'\\", "&&", " in ", ".all(x,", "has(", ".?a"]), max_size=8))
def test_any_text_gives_a_value_or_a_cel_error(tokens):
    with contextlib.suppress(InvalidExpression, EvalError):
        program = Program("".join(tokens), {"x": DYN})
        assert estimate(program.tree, DYN) >= 0
        program.evaluate({"x": {"a": 1}}, Budget())


def test_every_function_gives_a_value_or_a_cel_error_for_any_arguments():
    values, results = [run(sample) for sample in SAMPLES], 0
    for name, overloads in OVERLOADS.items():
        for is_method, count in {(each.is_method, len(each.params)) for each in overloads if each.params}:
            args = ["a", "b", "b", "b"][:count]
            source = f"a.{name}({', '.join(args[1:])})" if is_method else f"{name}({', '.join(args)})"
            if not name[0].isalpha():
                source = "a in b" if name == "@in" else name.replace("_", "a", 1).replace("_", "b")
            program = Program(source, {"a": DYN, "b": DYN})
            for a in values:
                for b in values if count > 1 else [None]:
                    with contextlib.suppress(EvalError):
                        program.evaluate({"a": a, "b": b}, Budget())
                        results += 1
    assert results > 1000
