"""The checker passes a correct history, and names each kind of wrong one."""

import pytest

from tools.faults.history import History, Operation, Placement, State, Watch, violations

A, AB = State("r", ("a",), 2), State("r", ("a", "b"), 4)
OTHER = State("s", ("c",), 3)
WRITES = [
    Operation("a", 0, 1, "acknowledged", A),
    Operation("c", 1.2, 1.8, "acknowledged", OTHER),
    Operation("b", 2, 3, "acknowledged", AB),
]


def verdicts(operations=(), *, writes=WRITES, final=AB, events=(A, OTHER, AB), placements=()):
    history = History([*writes, *operations], [Watch(1, [], list(events))], list(placements))
    return {problem.split(":")[0] for problem in violations(history, {"r": final, "s": OTHER})}


def read(began, ended, state):
    return Operation(None, began, ended, "acknowledged", state)


def test_a_read_during_a_write_may_see_either_state():
    assert verdicts([read(2.1, 2.5, A), read(2.2, 2.6, AB), read(4, 5, AB)]) == set()


@pytest.mark.parametrize("final", [AB, State("r", ("a", "b", "x"), 5)])
def test_a_write_with_no_answer_may_last_or_not(final):
    assert verdicts([Operation("x", 4, 5, "unknown", State("r"))], final=final) == set()


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        ({"final": A}, {"lost write", "undone state"}),
        ({"final": State("r", ("a", "b", "b"), 5)}, {"applied twice"}),
        ({"final": State("r", ("a", "b", "x"), 5)}, {"never written"}),
        (
            {"operations": [Operation("x", 4, 5, "refused", State("r"))], "final": State("r", ("a", "b", "x"), 5)},
            {"refused but applied"},
        ),
        ({"operations": [read(4, 5, A)]}, {"stale read"}),
        ({"operations": [read(4, 5, State("r"))]}, {"stale read"}),
        ({"operations": [read(2.1, 2.2, AB), read(2.3, 2.4, A)]}, {"stale read"}),
        ({"operations": [read(1.85, 1.9, AB)]}, {"read from the future", "write out of order"}),
        ({"writes": [WRITES[0], WRITES[2], Operation("c", 4, 5, "acknowledged", OTHER)]}, {"write out of order"}),
        ({"operations": [read(4, 5, OTHER._replace(revision=2))]}, {"revision used twice"}),
        ({"events": (OTHER, AB)}, {"gap in a watch"}),
        ({"events": (A, AB)}, {"gap in a watch"}),
        ({"events": (OTHER, A, AB)}, {"watch out of order"}),
        ({"events": (A, OTHER, OTHER, AB)}, {"watch out of order"}),
        ({"placements": [Placement("p", "n1", True), Placement("p", "n2", False)]}, {"bound twice"}),
        ({"placements": [Placement("p", "n1", True)] * 2}, {"bound twice"}),
    ],
)
def test_a_wrong_history_is_named(wrong, expected):
    assert verdicts(**wrong) == expected
