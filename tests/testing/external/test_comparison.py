import time
import uuid

from kubette.testing.external.comparison import Baseline


def obj(kind, name, metadata=(), **fields):
    drawn = {"uid": str(uuid.uuid4()), "resourceVersion": str(uuid.uuid4().int % 1000)}
    return {"kind": kind, "metadata": {"name": name, "namespace": "default", **drawn, **dict(metadata)}, **fields}


def ending(suffix, **status):
    worker = obj("Job", f"work-{suffix}")
    status = {"job": f"work-{suffix}", "jobUID": worker["metadata"]["uid"], "token": suffix * 2, "size": 1, **status}
    return [obj("Order", "a", status=status), worker]


BASELINE = Baseline([ending("x1"), ending("y2")])


def test_drawn_names_uids_and_values_are_no_difference():
    assert BASELINE.differences(ending("z3")) == []
    assert BASELINE.uncompared() == ["Order default/a: status.token"]


def test_a_changed_field_is_named():
    assert BASELINE.differences(ending("z3", size=2)) == ["Order default/a: status.size is 2, but 1 with no fault"]


def test_a_field_that_varies_must_still_be_there():
    order, worker = ending("z3")
    del order["status"]["token"]
    assert BASELINE.differences([order, worker]) == [
        'Order default/a: status.token is absent, but "<varies>" with no fault'
    ]


def test_a_reference_to_a_deleted_object_is_a_difference():
    [by_name] = BASELINE.differences(ending("z3", job="work-gone"))
    [by_uid] = BASELINE.differences(ending("z3", jobUID=str(uuid.uuid4())))
    assert 'status.job is "work-gone"' in by_name
    assert 'status.jobUID is "<uid>"' in by_uid


def test_one_more_object_with_a_drawn_name_is_a_difference():
    assert BASELINE.differences([*ending("z3"), obj("Job", "work-q4")]) == [
        "Job default/<generated>: there are 2, but there is one with no fault"
    ]


def test_times_are_no_difference_even_where_the_runs_with_no_fault_agree():
    def at(seconds, text):
        return [obj("Order", "a", status={"epoch": int(seconds), "millis": int(seconds * 1000), "text": text})]

    now = time.time()
    baseline = Baseline([at(now, "2030-01-01T00:00:00Z")] * 2)
    assert baseline.differences(at(now + 30, "2030-01-01T00:00:30.5+00:00")) == []


def test_the_order_of_conditions_and_finalizers_is_no_difference():
    def ordered(*names):
        return [obj("Order", "a", {"finalizers": list(names)}, status={"conditions": [{"type": n} for n in names]})]

    assert Baseline([ordered("a", "b")] * 2).differences(ordered("b", "a")) == []


def test_the_values_of_a_secret_are_not_printed():
    def secret(value):
        return [obj("Secret", "a", data={"password": value})]

    [line] = Baseline([secret("aHVudGVy")] * 2).differences(secret("c2VjcmV0"))
    assert "data.password" in line
    assert "aHVudGVy" not in line and "c2VjcmV0" not in line
