"""`Program`: an expression that is parsed and checked once, and then evaluated within a `Budget`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from kubette.cel import checker, evaluator
from kubette.cel.syntax import CompileError, Node, parse
from kubette.cel.types import Type
from kubette.cel.values import CostExceeded, EvalError
from kubette.tasks.threads import work_limit

REQUEST_BUDGET = 10_000_000
MAX_MESSAGE_BYTES = 5 << 10
_WORK_TO_START = 10  # of one evaluation, in the units of its cost


class InvalidExpression(Exception):
    """The message shows where in the source the trouble is."""


class OutOfBudget(Exception):
    def __str__(self) -> str:
        return "validation failed due to running out of cost budget, no further validation rules will be run"


class Budget:
    """What all the expressions that judge one object may cost together."""

    def __init__(self, amount: int = REQUEST_BUDGET) -> None:
        self.remaining = amount


class Program:
    def __init__(self, source: str, variables: Mapping[str, Type], *, bindings: bool = False) -> None:
        """Raises `InvalidExpression`. Only device selectors have `bindings`, that is `cel.bind`."""
        if on_loop := work_limit.get():
            on_loop.charge(10 * len(source))
        try:
            self.tree = parse(source, bindings=bindings)
            self.type = checker.check(self.tree, variables)
        except CompileError as error:
            raise InvalidExpression(f"compilation failed: {error.shown_in(source)}") from None
        except RecursionError:
            raise InvalidExpression("compilation failed: max recursion depth exceeded") from None

    @cached_property
    def _run(self) -> evaluator.Run:
        return evaluator.build(self.tree)

    def mentions(self, variable: str) -> bool:
        return any(node.kind == "name" and node.name == variable for node in nodes_of(self.tree))

    def evaluate(self, variables: dict[str, Any], budget: Budget) -> Any:
        """Raises `EvalError`, `CostExceeded` or `OutOfBudget`."""
        on_loop = work_limit.get()
        frame = evaluator.Frame(variables, on_loop.remaining if on_loop else evaluator.COST_LIMIT)
        try:
            return self._run(frame)
        except RecursionError:
            raise EvalError("max recursion depth exceeded") from None
        finally:
            if on_loop:
                on_loop.charge(frame.cost + _WORK_TO_START)
            budget.remaining -= frame.cost
            if budget.remaining < 0:
                raise OutOfBudget

    def message(self, variables: dict[str, Any], budget: Budget) -> str:
        """The result of a messageExpression, or "" if it gives no usable one. Raises `OutOfBudget`."""
        try:
            text = self.evaluate(variables, budget)
        except (EvalError, CostExceeded):
            return ""
        usable = type(text) is str and len(text.encode()) <= MAX_MESSAGE_BYTES and "\n" not in text.strip()
        return str(text).strip() if usable else ""


def nodes_of(node: Node) -> Iterator[Node]:
    yield node
    for arg in node.args:
        yield from nodes_of(arg)
