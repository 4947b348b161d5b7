"""Validates a CRD's schema: it must be structural, use only supported keywords, and accept its own defaults."""

from collections.abc import Iterator, Sequence
from typing import Any

from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig
from kubette.cel import regex
from kubette.cel.formats import FORMATS
from kubette.crds import validation
from kubette.crds.definition import keywords
from kubette.crds.pruning import Pruner
from kubette.crds.structural import (
    ABSENT,
    EMBEDDED,
    HEADER_FIELDS,
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PRESERVE,
    RULES,
    Structural,
)
from kubette.registry.scalars import Mismatch

_AT_ROOT_WITH_STATUS = (
    *("description", "type", "format", "title", "maximum", "exclusiveMaximum", "minimum", "exclusiveMinimum"),
    *("maxLength", "minLength", "pattern", "maxItems", "minItems", "uniqueItems", "multipleOf", "required", "items"),
    *("properties", "externalDocs", "example", PRESERVE, RULES),
)
# What a schema under allOf, anyOf, oneOf or not must leave out.
_NOT_IN_JUNCTORS = {
    **dict.fromkeys(("type", "title", "description", LIST_KEYS, RULES), "empty"),
    **dict.fromkeys(("additionalProperties", "default", LIST_TYPE, MAP_TYPE), "undefined"),
    **dict.fromkeys(("nullable", PRESERVE, EMBEDDED, INT_OR_STRING), "false"),
}
_RESOURCE = Structural({"type": "object", EMBEDDED: True})
_ITEM = "[]"
_INT_OR_STRING_CHOICES = [{"type": "integer"}, {"type": "string"}]


def validate_schema(source: Obj, path: str, *, has_status: bool, unchanged: bool) -> list[FieldError]:
    """An `unchanged` schema was accepted before, so its rules are not weighed again."""
    root = Structural(source, root=True)
    problems = list(_root_problems(source, path, has_status=has_status))
    structural = []
    if unsupported := keywords.first_unsupported(root):
        structural = [FieldError.invalid(path, "", unsupported)]
    else:
        problems += (structural := list(_structural(root, path, "at the root")) or list(_bad_defaults(root, path)))
    problems += keywords.validate_keywords(root, path)
    if not structural and root.has_rules and not unchanged:
        from kubette.crds.definition.rule_checks import validate_rules

        return [*problems, *validate_rules(root, path, [problem.field for problem in problems])]
    return problems or structural


def _root_problems(source: Obj, path: str, *, has_status: bool) -> Iterator[FieldError]:
    when = "if the status subresource is enabled"
    if has_status and source.get("type", "object") != "object":
        why = f'only "object" is allowed as the type at the root {when}'
        yield FieldError.invalid(f"{path}.type", source["type"], why)
    elif has_status and (extra := [key for key in source if key not in _AT_ROOT_WITH_STATUS]):
        why = f"only [{' '.join(_AT_ROOT_WITH_STATUS)}] fields are allowed at the root of the schema {when}"
        yield FieldError.invalid(path, extra, why)
    if source.get("nullable"):
        yield FieldError.forbidden(f"{path}.nullable", "nullable cannot be true at the root")


def _structural(schema: Structural, path: str, where: str) -> Iterator[FieldError]:
    source = schema.source
    if schema.type == "array" and schema.items is None:
        yield FieldError.required(f"{path}.items", "must be specified")
    for child, at in keywords.children(schema, path):
        yield from _structural(
            child, at, f"for specified {'array items' if child is schema.items else 'object fields'}"
        )
    for key in (PRESERVE, EMBEDDED):
        if source.get(INT_OR_STRING) and source.get(key):
            yield FieldError.invalid(f"{path}.{key}", True, f"must be false if {INT_OR_STRING} is true")
    yield from _junctor_problems(schema, path, top=True)
    if source.get(EMBEDDED) and schema.type != "object":
        yield keywords.wrong(source, "type", path, f"must be object if {EMBEDDED} is true")
    elif not (schema.type or schema.preserves or source.get(INT_OR_STRING)):
        yield FieldError.required(f"{path}.type", f"must not be empty {where}")
    if schema.is_resource:
        yield from _resource_problems(schema, path)


def _resource_problems(schema: Structural, path: str) -> Iterator[FieldError]:
    source = schema.source
    if "additionalProperties" in source:
        where = "at the root" if schema.root else f"if {EMBEDDED} is set"
        yield FieldError.forbidden(f"{path}.additionalProperties", f"must not be used {where}")
    for key, kind in zip(HEADER_FIELDS, ("string", "string", "object"), strict=True):
        if (field := schema.properties.get(key)) and field.type != kind:
            yield FieldError.invalid(f"{path}.properties[{key}].type", field.type, f"must be {kind}")
    if source.get(EMBEDDED) and not schema.preserves and not schema.properties:
        yield FieldError.required(f"{path}.properties", f"must not be empty if {EMBEDDED} is true without {PRESERVE}")
    if not schema.root:
        return
    if schema.type not in ("", "object"):
        yield FieldError.invalid(f"{path}.type", schema.type, "must be object at the root")
    metadata = dig(source, "properties", "metadata") or EMPTY
    restricted = metadata.get("properties", EMPTY).keys() - {"name", "generateName"}
    if restricted or keywords.structural_part(metadata).keys() - {"type", "default", "properties"}:
        why = "must not specify anything other than name and generateName, but metadata is implicitly specified"
        yield FieldError.forbidden(f"{path}.properties[metadata]", why)
    for choice, at in keywords.alternatives(schema, path):
        yield from _unspecified(choice, at, schema, path)


def _junctor_problems(
    schema: Structural, path: str, *, top: bool, may_choose_type: bool = False
) -> Iterator[FieldError]:
    source = schema.source
    if "pattern" in source:
        try:
            regex.compiled(source["pattern"])
        except ValueError as error:
            why = f"must be a valid regular expression, but isn't: {error}"
            yield FieldError.invalid(f"{path}.pattern", source["pattern"], why)
    nested = list(keywords.alternatives(schema, path))
    if (top or may_choose_type) and list(
        map(keywords.structural_part, source.get("anyOf", ()))
    ) == _INT_OR_STRING_CHOICES:
        nested = [(choice, at) for choice, at in nested if choice not in schema.junctors["anyOf"]]
    if not top:
        nested += ((child, at) for child, at in keywords.children(schema, path) if child is not schema.values)
        for key, state in _NOT_IN_JUNCTORS.items():
            if key in source and (source[key] or state != "empty"):
                yield FieldError.forbidden(f"{path}.{key}", f"must be {state} to be structural")
        if "metadata" in schema.properties:
            yield FieldError.forbidden(f"{path}.properties[metadata]", "must not be specified in a nested context")
    for child, at in nested:
        yield from _junctor_problems(child, at, top=False, may_choose_type=top and at == f"{path}.allOf[0]")


def _unspecified(choice: Structural, choice_path: str, schema: Structural | None, path: str) -> Iterator[FieldError]:
    """The fields that an alternative restricts, and that the schema proper lacks."""
    if schema is None:
        yield FieldError.required(path, f"because it is defined in {choice_path}")
        return
    for nested, at in keywords.alternatives(choice, choice_path):
        yield from _unspecified(nested, at, schema, path)
    if choice.items:
        yield from _unspecified(choice.items, f"{choice_path}.items", schema.items, f"{path}.items")
    for name, nested in choice.properties.items():
        step = f".properties[{name}]"
        yield from _unspecified(nested, choice_path + step, schema.properties.get(name), path + step)


def _bad_defaults(schema: Structural, path: str, header_path: Sequence[str] = ()) -> Iterator[FieldError]:
    """Within a resource's apiVersion, kind or metadata, `header_path` leads from that resource to here."""
    if schema.default is not None:
        misfits = _header_misfits(schema.default, header_path) if header_path else _misfits(schema)
        problems = [FieldError.invalid(f"{path}.default", schema.default, why) for why in misfits]
        yield from problems
        if not (problems and header_path):
            yield from _default_violations(schema, f"{path}.default")
    if schema.items:
        yield from _bad_defaults(schema.items, f"{path}.items", header_path and (*header_path, _ITEM))
    for name, child in schema.properties.items():
        in_header = header_path or (schema.is_resource and name in HEADER_FIELDS)
        yield from _bad_defaults(child, f"{path}.properties[{name}]", (*header_path, name) if in_header else ())


def _misfits(schema: Structural) -> Iterator[str]:
    pruner = Pruner(defaults=False)
    try:
        pruner.prune(schema, schema.default)
    except Mismatch as mismatch:
        yield str(mismatch)
    if any(".metadata." not in f".{field}" for field in pruner.unknown):
        yield "must not have unknown fields"


def _header_misfits(default: Any, header_path: Sequence[str]) -> Iterator[str]:
    for step in reversed(header_path):
        default = [default] if step == _ITEM else {step: default}
    try:
        resource = Pruner().prune(_RESOURCE, {"apiVersion": "v1", "kind": "Kind", **default})
    except Mismatch as mismatch:
        yield f"must result in valid metadata: {mismatch}"
        return
    for problem in validation.embedded_violations(_RESOURCE, resource, "default"):
        yield f"must result in valid metadata: {problem.field}: {problem.message}"


def _default_violations(schema: Structural, path: str) -> Iterator[FieldError]:
    default = schema.default
    try:
        embedded = Pruner(defaults=False).prune(schema, default)
    except Mismatch:
        return
    problems = list(validation.embedded_violations(schema, embedded, path)) or [
        problem._replace(field=path if problem.field in ("", validation.NO_FIELD) else f"{path}.{problem.field}")
        for problem in validation.violations(schema, default)
    ]
    if not problems and schema.has_rules:
        from kubette.crds.cel_rules import broken_rules

        problems = broken_rules(schema, default, default, path, ratchet=False)
        problems = problems or broken_rules(schema, default, ABSENT, path)
    yield from problems


def unknown_formats(spec: Obj) -> list[str]:
    """Those that validation will ignore."""
    pending = [Structural(dig(version, "schema", "openAPIV3Schema") or EMPTY) for version in spec["versions"]]
    found: dict[str, None] = {}
    while pending:
        schema = pending.pop()
        pending += schema.children()
        form = schema.source.get("format")
        if form and schema.type == "string" and form.replace("-", "") not in (*FORMATS, "password"):
            found[form] = None
    return list(found)
