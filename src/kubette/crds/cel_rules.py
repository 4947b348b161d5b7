"""Compiles and runs the x-kubernetes-validations of a schema."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.cel import types
from kubette.cel.program import Budget, InvalidExpression, OutOfBudget, Program
from kubette.cel.values import NONE, CostExceeded, EvalError, Optional
from kubette.crds.cel_types import View
from kubette.crds.structural import ABSENT, RULES, Structural, keyed_path, old_field, resolve, same
from kubette.crds.validation import NO_FIELD


class Rule:
    """Its programs are compiled on first use, and raise `InvalidExpression`."""

    def __init__(self, view: View, source: Obj) -> None:
        self.view, self.source = view, source
        self.old_is_optional = bool(source.get("optionalOldSelf"))
        self.label: str = (source.get("message") or source["rule"]).strip()

    def _compile(self, key: str) -> Program:
        if (own := self.view.type) is None:
            raise InvalidExpression("rule declared on schema that does not support validation rules type")
        return Program(
            self.source[key], {"self": own, "oldSelf": types.optional_of(own) if self.old_is_optional else own}
        )

    @cached_property
    def program(self) -> Program:
        if (program := self._compile("rule")).type != types.BOOL:
            raise InvalidExpression("cel expression must evaluate to a bool")
        return program

    @cached_property
    def message_program(self) -> Program | None:
        if "messageExpression" not in self.source:
            return None
        try:
            program = self._compile("messageExpression")
        except InvalidExpression as error:
            raise InvalidExpression(f"messageExpression {error}") from None
        if program.type != types.STRING:
            raise InvalidExpression("messageExpression must evaluate to a string")
        return program

    @cached_property
    def is_transition(self) -> bool:
        return self.program.mentions("oldSelf")

    def failure(self, path: str, value: Any, message: str) -> FieldError:
        path = (path + resolve(self.view.schema, self.source.get("fieldPath", ""))[0]).removeprefix(".") or NO_FIELD
        message = message or (self.label if "message" in self.source else f"failed rule: {self.label}")
        shown = self.view.schema.type if isinstance(value, dict | list) else value
        match self.source.get("reason"):
            case "FieldValueForbidden":
                return FieldError.forbidden(path, message)
            case "FieldValueRequired":
                return FieldError.required(path, message)
            case "FieldValueDuplicate":
                return FieldError.duplicate(path, shown)
        return FieldError.invalid(path, shown, message)


def rules_of(schema: Structural) -> Sequence[Rule]:
    if schema.compiled_rules is None:
        view = View(schema)
        schema.compiled_rules = [Rule(view, source) for source in schema.source.get(RULES, ())]
    return schema.compiled_rules


def broken_rules(
    schema: Structural,
    value: Any,
    old: Any,
    path: str = "",
    *,
    ratchet: bool = True,
    ratcheted: list[str] | None = None,
) -> list[FieldError]:
    """With `ratchet`, a value that has not changed may break its rules; `ratcheted` then gathers the complaints."""
    run = _Run(ratchet=ratchet, ratcheted=ratcheted)
    try:
        run.visit(schema, value, old, path, unchanged=False)
    except _Abandoned as abandoned:
        run.problems.append(abandoned.args[0])
    return run.problems


class _Abandoned(Exception):
    pass


class _Run:
    def __init__(self, *, ratchet: bool, ratcheted: list[str] | None) -> None:
        self.problems: list[FieldError] = []
        self._ratchet, self._ratcheted, self._budget = ratchet, ratcheted, Budget()

    def visit(self, schema: Structural, value: Any, old: Any, path: str, *, unchanged: bool) -> None:
        if value is None:
            return
        old = ABSENT if old is None else old
        unchanged = unchanged or (self._ratchet and old is not ABSENT and same(value, old))
        if RULES in schema.source:
            self._apply(rules_of(schema), value, old, path, unchanged=unchanged)
        if type(value) is dict:
            for key, item in value.items():
                if (child := schema.child(key)) and child.has_rules:
                    self.visit(child, item, old_field(old, key), keyed_path(schema, path, key), unchanged=unchanged)
        elif type(value) is list and schema.items and schema.items.has_rules:
            for index, (item, before) in enumerate(zip(value, schema.old_items(value, old), strict=True)):
                self.visit(schema.items, item, before, f"{path}[{index}]", unchanged=unchanged)

    def _apply(self, rules: Sequence[Rule], value: Any, old: Any, path: str, *, unchanged: bool) -> None:
        view = rules[0].view
        variables = {"self": view.value(value)}

        def trouble(why: object) -> FieldError:
            return FieldError.invalid(path or NO_FIELD, view.schema.type, str(why))

        for rule in rules:
            try:
                if rule.is_transition:
                    if old is ABSENT and not rule.old_is_optional:
                        continue
                    before = NONE if old is ABSENT else view.value(old)
                    variables["oldSelf"] = Optional(before) if rule.old_is_optional and old is not ABSENT else before
                elif unchanged and self._ratcheted is None:
                    continue
                if rule.program.evaluate(variables, self._budget) is True:
                    continue
                message = rule.message_program.message(variables, self._budget) if rule.message_program else ""
                problem = rule.failure(path, value, message)
                if unchanged and not rule.is_transition and self._ratcheted is not None:
                    self._ratcheted.append(f"{problem.field}: {problem.message}")
                else:
                    self.problems.append(problem)
            except InvalidExpression as error:
                self.problems.append(trouble(f"rule compile error: {error}"))
            except EvalError as error:
                self.problems.append(trouble(_explained(error, rule)))
            except CostExceeded as error:
                why = f"no further validation rules will be run due to call cost exceeds limit for rule: {rule.label}"
                raise _Abandoned(trouble(f"'{error}': {why}")) from None
            except OutOfBudget as error:
                raise _Abandoned(trouble(error)) from None


def _explained(error: EvalError, rule: Rule) -> str:
    if not str(error).startswith("no such overload"):
        return f"{error} evaluating rule: {rule.label}"
    why = "call arguments did not match a supported operator, function or macro signature"
    return f"'{error}': {why} for rule: {rule.label}"
