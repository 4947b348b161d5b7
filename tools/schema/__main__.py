"""`make schema`: start upstream, and write down what it serves."""

import json
import tempfile
from pathlib import Path
from typing import Any

from tools import binaries
from tools.schema import go_types, stubs
from tools.upstream import Upstream, upstream

PACKAGE = Path(__file__).parents[2] / "src" / "kubette"
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
SEEDED = (
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/rbac.authorization.k8s.io/v1/roles",
    "/apis/rbac.authorization.k8s.io/v1/rolebindings",
    "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas",
    "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations",
    "/apis/apiregistration.k8s.io/v1/apiservices",
)


def path_of(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def group_versions(server: Upstream) -> list[tuple[str, str]]:
    groups = server.get_json("/apis")["groups"]
    return [("", "v1"), *((group["name"], version["version"]) for group in groups for version in group["versions"])]


def without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    # A field that is itself called "description" has a schema as its value, not a string.
    return {
        key: without_prose(value) for key, value in schema.items() if key != "description" or isinstance(value, dict)
    }


def schemas_of(server: Upstream) -> dict[str, Any]:
    schemas: dict[str, Any] = {}
    for group, version in group_versions(server):
        schemas |= without_prose(server.get_json("/openapi/v3" + path_of(group, version))["components"]["schemas"])
    go_fields = go_types.field_traits(Path(binaries.path("kube-apiserver")))
    for name, schema in schemas.items():
        if "properties" in schema:
            known = schema["properties"]
            schema["properties"] = {key: known[key] | {"x-go": traits} for key, traits in go_fields[name].items()}
            if schema["properties"].keys() != known.keys():
                raise RuntimeError(f"OpenAPI and Go disagree on the fields of {name}")
    return dict(sorted(schemas.items()))


def resources_of(server: Upstream, schemas: dict[str, Any]) -> list[dict[str, Any]]:
    by_kind = {
        (kind["group"], kind["version"], kind["kind"]): name
        for name, schema in schemas.items()
        for kind in schema.get("x-kubernetes-group-version-kind", ())
    }
    resources: dict[tuple[str, str, str], dict[str, Any]] = {}
    for group, version in group_versions(server):
        for entry in server.get_json(path_of(group, version))["resources"]:
            plural, _, subresource = entry["name"].partition("/")
            if subresource:
                served = {key: entry[key] for key in ("group", "version", "kind", "verbs") if key in entry}
                resources[group, version, plural]["subresources"][subresource] = served
                continue
            resources[group, version, plural] = {
                "group": group,
                "version": version,
                "plural": plural,
                "singular": entry["singularName"],
                **{key: value for key, value in entry.items() if key not in ("name", "singularName")},
                "schema": by_kind[group, version, entry["kind"]],
                "subresources": {},
                "columns": columns_of(server, f"{path_of(group, version)}/{plural}")
                if "list" in entry["verbs"]
                else [],
            }
    return list(resources.values())


def columns_of(server: Upstream, path: str) -> list[dict[str, Any]]:
    return [
        {key: column[key] for key in ("name", "type", "format", "priority")}
        for column in server.get_json(path, TABLE)["columnDefinitions"] or ()
    ]


def seeded_objects(server: Upstream) -> list[dict[str, Any]]:
    objects = []
    for path in SEEDED:
        listing = server.get_json(path)
        for item in listing["items"]:
            kept = ("name", "namespace", "labels", "annotations", "generation")
            metadata = {key: item["metadata"][key] for key in kept if key in item["metadata"]}
            header = {"kind": listing["kind"].removesuffix("List"), "apiVersion": listing["apiVersion"]}
            objects.append(header | item | {"metadata": metadata} | ({"status": {}} if "status" in item else {}))
    return objects


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def one_per_line(items: list[Any]) -> str:
    return "[\n" + ",\n".join(map(compact, items)) + "\n]"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, upstream(Path(folder)) as server:
        schemas = schemas_of(server)
        resources = resources_of(server, schemas)
        objects = seeded_objects(server)
    schema_lines = ",\n".join(f"{compact(name)}:{compact(schema)}" for name, schema in schemas.items())
    document = f'{{"resources":{one_per_line(resources)},\n"schemas":{{\n{schema_lines}\n}}}}\n'
    (PACKAGE / "api" / "schema_data.json").write_text(document)
    (PACKAGE / "api" / "types.pyi").write_text(stubs.types_stub(schemas))
    (PACKAGE / "api" / "resources.py").write_text(stubs.resource_constants(resources, schemas))
    (PACKAGE / "kinds" / "seeded.json").write_text(one_per_line(objects) + "\n")


if __name__ == "__main__":
    main()
