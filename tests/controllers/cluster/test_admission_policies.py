"""The expected warnings are upstream's."""

from tests.controllers.stage import settled, start
from tests.support.definitions import defined, object_of, version
from tests.support.webhooks import registration


async def checked(plane, groups, resources, *expressions, **spec):
    await start(plane, "validatingadmissionpolicy-status")
    rule = {"apiGroups": groups, "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources}
    spec |= {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": e} for e in expressions]}
    return await settled(plane, await plane.create(registration("ValidatingAdmissionPolicy", spec=spec)))


def first_lines(policy):
    return {
        each["fieldRef"]: [line for line in each["warning"].splitlines() if "ERROR" in line]
        for each in policy["status"]["typeChecking"]["expressionWarnings"]
    }


async def test_every_error_is_listed_for_every_kind_until_the_policy_is_mended(plane):
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    policy = await checked(
        plane, ["", "apps"], ["secrets", "replicasets"], "true", "object.data.a == params.y", paramKind=kind
    )
    assert first_lines(policy) == {
        "spec.validations[1].expression": [
            "/v1, Kind=Secret: ERROR: <input>:1:24: undefined field 'y'",
            "apps/v1, Kind=ReplicaSet: ERROR: <input>:1:7: undefined field 'data'",
            "ERROR: <input>:1:24: undefined field 'y'",
        ]
    }
    await plane.patch(policy, {"spec": {"validations": [{"expression": "object.metadata.name != ''"}]}})
    assert (await settled(plane, policy))["status"] == {"observedGeneration": 2}


async def test_a_custom_resource_is_checked_against_its_schema(plane):
    await defined(plane, version(schema=object_of(size={"type": "integer"})))
    variables = [{"name": "size", "expression": "object.size"}]
    policy = await checked(plane, ["example.com"], ["widgets"], "variables.size == 'a'", variables=variables)
    [[line]] = first_lines(policy).values()
    assert line.endswith(
        "Kind=Widget: ERROR: <input>:1:16: found no matching overload for '_==_' applied to '(int, string)'"
    )


async def test_a_wildcard_is_not_checked(plane):
    policy = await checked(plane, ["*"], ["secrets"], "object.x == 1")
    assert policy["status"] == {"observedGeneration": 1, "typeChecking": {}}
