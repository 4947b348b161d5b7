"""Fills in a ValidatingAdmissionPolicy's status, once for each generation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress

from kubette.api.errors import NotFound
from kubette.api.objects import Key, Obj, dig
from kubette.api.resource import built_ins, split_api_version
from kubette.api.resources import CUSTOM_RESOURCE_DEFINITIONS, VALIDATING_ADMISSION_POLICIES
from kubette.api.schema import Schema, named_schema, schema_of
from kubette.controllers.base import Context, Controller

MOST_KINDS = 10  # that one policy is checked against
GroupVersionKind = tuple[str, str, str]


class ValidatingAdmissionPolicyStatusController(Controller):
    component = "validatingadmissionpolicy-status"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.policies = self.watch(VALIDATING_ADMISSION_POLICIES, self.enqueue)
        self.definitions = self.watch(CUSTOM_RESOURCE_DEFINITIONS)

    async def reconcile(self, key: Key) -> None:
        policy = self.policies.get(*key)
        if policy is None or (generation := policy["metadata"]["generation"]) == dig(
            policy, "status", "observedGeneration"
        ):
            return
        warnings = self._warnings(policy["spec"])
        status = {
            "observedGeneration": generation,
            "typeChecking": {"expressionWarnings": warnings} if warnings else {},
        }
        header = {"apiVersion": policy["apiVersion"], "kind": policy["kind"], "metadata": {"name": key[1]}}
        with suppress(NotFound):
            await self.client.apply(
                VALIDATING_ADMISSION_POLICIES,
                {**header, "status": status},
                manager=self.component,
                subresource="status",
            )

    def _warnings(self, spec: Obj) -> list[Obj]:
        from kubette.cel.type_checking import expression_warnings, type_of

        served = list(self._served())
        schemas, kinds = (
            {kind: schema for _, kind, schema in served},
            {(*kind[:2], plural): kind for plural, kind, _ in served},
        )
        matched = dict.fromkeys(kinds[resource] for resource in _named_resources(spec) if resource in kinds)
        objects = {
            f"{group}/{version}, Kind={kind}": type_of(schemas[group, version, kind], kind)
            for group, version, kind in sorted(itertools.islice(matched, MOST_KINDS))
        }
        params = None
        if wanted := spec.get("paramKind"):
            schema = schemas.get((*split_api_version(wanted["apiVersion"]), wanted["kind"]))
            params = type_of(schema, wanted["kind"]) if schema else None
        return list(expression_warnings(spec, objects, params))

    def _served(self) -> Iterator[tuple[str, GroupVersionKind, Schema]]:
        """Each with its plural."""
        for resource in built_ins().values():
            yield resource.plural, (resource.group, resource.version, resource.kind), named_schema(resource.schema_name)
        for spec in (definition["spec"] for definition in self.definitions.list()):
            for version in spec["versions"]:
                if version["served"] and (source := dig(version, "schema", "openAPIV3Schema")):
                    kind = spec["group"], version["name"], spec["names"]["kind"]
                    yield spec["names"]["plural"], kind, schema_of({**source, "x-kubernetes-embedded-resource": True})


def _named_resources(spec: Obj) -> Iterator[tuple[str, ...]]:
    """Groups, versions and plurals. A rule with a wildcard for its group or version names none."""
    for rule in spec["matchConstraints"]["resourceRules"]:
        yield from itertools.product(*(sorted(rule[key]) for key in ("apiGroups", "apiVersions", "resources")))
