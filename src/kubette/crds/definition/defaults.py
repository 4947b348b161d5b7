"""Defaults of CRDs."""

from typing import Any

from kubette.registry.defaults import defaults_for
from kubette.registry.scalars import Mismatch

_PACKAGE = "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1"


@defaults_for(f"{_PACKAGE}.CustomResourceDefinition")
def _definition(crd: dict[str, Any]) -> None:
    stored = [version["name"] for version in crd["spec"]["versions"] or () if version["storage"]]
    if stored and not crd["status"].get("storedVersions"):
        crd["status"] = {**crd["status"], "storedVersions": stored[:1]}


@defaults_for(f"{_PACKAGE}.CustomResourceDefinitionSpec")
def _spec(spec: dict[str, Any]) -> None:
    if kind := spec["names"]["kind"]:
        spec["names"] = {"singular": kind.lower(), "listKind": f"{kind}List", **spec["names"]}
    spec.setdefault("conversion", {"strategy": "None"})


@defaults_for(f"{_PACKAGE}.ServiceReference", "admissionregistration.v1.ServiceReference")
def _service(service: dict[str, Any]) -> None:
    service.setdefault("port", 443)


@defaults_for(f"{_PACKAGE}.JSONSchemaProps")
def _schema(schema: dict[str, Any]) -> None:
    """These two are unions, whose type the decoder cannot check."""
    if any(not isinstance(schema.get(key, True), bool | dict) for key in ("additionalProperties", "additionalItems")):
        raise Mismatch("boolean or JSON schema expected")
