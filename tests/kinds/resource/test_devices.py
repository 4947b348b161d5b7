import pytest

from kubette.kinds.resource.devices import validate_selector


def reasons(expression):
    return [problem.reason for problem in validate_selector({"cel": {"expression": expression}}, "selector")]


@pytest.mark.parametrize(
    "expression",
    [
        'device.attributes["example.com"].model.matches("^a.*b$")',
        'device.attributes["example.com"].a == device.attributes["example.com"].b',
        'device.attributes["example.com"].model.lowerAscii().contains(device.driver)',
        'device.attributes["example.com"].modes.split(",").exists(mode, mode == "a")',
        'device.attributes.all(domain, device.attributes[domain].all(name, name != "a"))',
        'device.capacity["example.com"].memory.compareTo(quantity("1Gi")) >= 0',
        'device.attributes["example.com"].?cores.orValue(1) > 0',
        'cel.bind(own, device.attributes["example.com"], own.cores > 1 && own.model.matches("a"))',
    ],
)
def test_usual_selectors_are_accepted(expression):
    assert reasons(expression) == []


@pytest.mark.parametrize("expression", ["", "1", "device.size > 1", "cel.bind(a, 1, a)", "(" * 5000])
def test_a_selector_must_compile_to_a_boolean(expression):
    assert reasons(expression) == ["FieldValueInvalid"]


def test_a_selector_is_bounded_in_cost_and_length():
    assert reasons("[1,2,3,4,5,6,7,8,9,10].all(a," * 7 + "true" + ")" * 7) == ["FieldValueForbidden"]
    assert reasons("true" + " " * 10240) == ["FieldValueTooLong"]
