"""The fuzzer's comparison tells apart every two answers that a client could tell apart."""

import pytest

from tools.fuzz.answers import CRASHED, NO_REPLY, Answer, differences

CREATED = Answer(201, {"metadata": {"name": "a"}}, [])


def refusal(code, reason, *fields):
    causes = [{"reason": "FieldValueInvalid", "field": field, "message": "no"} for field in fields]
    return Answer(code, {"reason": reason, "message": "no", "details": {"causes": causes}}, [])


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        (refusal(503, "ServiceUnavailable"), refusal(CRASHED, ""), "code 599 for 503"),
        (refusal(503, "ServiceUnavailable"), refusal(422, "Invalid"), "code 422 for 503"),
        (refusal(NO_REPLY, ""), refusal(CRASHED, ""), "code 599 for 598"),
        (refusal(NO_REPLY, ""), CREATED, "code 201 for 598"),
        (refusal(409, "AlreadyExists"), refusal(409, "Conflict"), "reason Conflict for AlreadyExists"),
        (CREATED, refusal(422, "Invalid"), "code 422 for 201"),
        (refusal(422, "Invalid"), CREATED, "code 201 for 422"),
        (refusal(403, "Forbidden", "spec"), refusal(403, "Forbidden"), "missing cause FieldValueInvalid spec"),
    ],
)
def test_a_difference_is_seen(theirs, ours, expected):
    assert list(dict(differences(theirs, ours))) == [expected]


def test_equal_answers_do_not_differ():
    for answer in (CREATED, refusal(422, "Invalid", "spec")):
        assert not list(differences(answer, answer))


def test_a_refusal_matches_a_dropped_connection():
    assert not list(differences(refusal(NO_REPLY, ""), refusal(422, "Invalid", "spec")))
