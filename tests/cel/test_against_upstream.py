"""Each line of expressions.txt must compile, cost and evaluate as it does upstream."""

import re
from pathlib import Path

import yaml

from kubette.cel.estimate import estimate
from kubette.crds.cel_rules import rules_of
from kubette.crds.structural import RULES, Structural
from tests.support.both_servers import applying
from tests.support.definitions import definition, object_of, version, widget

LINES = [line for line in Path(__file__).with_name("expressions.txt").read_text().splitlines() if line[0] != "#"]
SCHEMA = yaml.safe_load("""
type: object
properties:
  i: &int {type: integer}
  d: {type: number}
  b: {type: boolean}
  s: &short {type: string, maxLength: 20}
  text: {type: string}
  port: {x-kubernetes-int-or-string: true}
  bytes: {type: string, format: byte}
  dur: {type: string, format: duration}
  date: {type: string, format: date}
  time: {type: string, format: date-time}
  nothing: {type: string, nullable: true}
  li: {type: array, maxItems: 5, items: *int}
  ls: {type: array, maxItems: 5, items: *short}
  free: {type: array, items: {type: string}}
  m: {type: object, maxProperties: 5, additionalProperties: *int}
  o: {type: object, properties: {a: *short, b: *short}}
  set: {type: array, maxItems: 5, x-kubernetes-list-type: set, items: *short}
  keyed: {type: array, maxItems: 5, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
          items: {type: object, required: [name], properties: {name: *short, size: *int}}}
  embedded: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
  untyped: {x-kubernetes-preserve-unknown-fields: true}
  x-y: *int
  a.b: *int
  a__b: *int
  namespace: *short
""")
SPEC = yaml.safe_load("""
{i: 3, d: 2, b: true, s: Hello World, text: abc, port: 50%, bytes: aGk=, dur: 90m, date: '2024-02-29',
 time: '2024-02-29T10:20:30.5Z', nothing: null, li: [3, 1, 2], ls: [a, b, c], free: [x], m: {a: 1, b: 2}, o: {a: a},
 set: [x, y], keyed: [{name: a, size: 1}, {name: b}], embedded: {apiVersion: v1, kind: Pod, metadata: {name: a}},
 untyped: 1, x-y: 1, a.b: 1, a__b: 1, namespace: n}
""")
GROUP = "cel.example.com"


def schema_with(lines):
    rules = [
        {"rule": "false", "messageExpression": line[2:]} if line[0] == "=" else {"rule": line, "message": line}
        for line in lines
    ]
    return {**SCHEMA, RULES: rules}


def crd_with(**properties):
    return definition(version(schema=object_of(**properties)), group=GROUP)


def causes(answer):
    return [(cause["field"], cause["reason"], cause["message"]) for cause in answer.body["details"]["causes"]]


async def refusals(both):
    """For each server, the reason why each refused line is."""
    answers = await both.answers(both.dry_create(crd_with(spec=schema_with(LINES))))
    return [
        {
            LINES[int(index[1])]: reason
            for field, reason, message in causes(each)
            if (index := re.search(r"validations\[(\d+)\]", field)) and "contributed" not in message
        }
        for each in answers
    ]


async def accepted_lines(both):
    theirs, ours = await refusals(both)
    return [line for line in LINES if line not in ours | theirs]


async def test_the_same_expressions_are_refused(both):
    theirs, ours = await refusals(both)
    assert ours == theirs
    assert set(ours.values()) == {"FieldValueInvalid", "FieldValueForbidden"}


async def test_the_rest_give_the_same_results(both):
    lines = await accepted_lines(both)
    await both.define(crd_with(spec=schema_with(lines)))
    answers = await both.answers(applying(widget(api_version=f"{GROUP}/v1", spec=SPEC)))
    theirs, ours = (
        {re.sub(r".* evaluating rule:", "error in", cause[2]) for cause in causes(each)} for each in answers
    )
    assert ours == theirs
    assert 20 < len(ours) < len(lines) / 2


async def test_estimated_costs_are_the_same(both):
    """A list that is just too long for its rule makes the refusal state the cost to six places."""
    lines = [line for line in await accepted_lines(both) if line[0] != "="]
    lists = {}
    for index, line in enumerate(lines):
        (rule,) = rules_of(Structural(items := schema_with([line])))
        cost = estimate(rule.program.tree, rule.view.type)
        lists[f"p{index}"] = {"type": "array", "maxItems": 10_000_000 // max(cost, 1) + 1, "items": items}
    theirs, ours = (
        {
            lines[int(index[1])]: factor[0]
            for field, _, message in causes(each)
            if (index := re.search(r"\[p(\d+)\]", field)) and (factor := re.search(r"[\d.]+x", message))
        }
        for each in await both.answers(both.dry_create(crd_with(**lists)))
    )
    assert ours == theirs
    assert len(ours) > 100
