"""Namespace. Its spec.finalizers hold up its deletion until its contents are gone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import EMPTY, Obj, dig, is_terminating, name_of, with_value
from kubette.api.resource import Resource
from kubette.kinds.printing import age_of, text_at
from kubette.registry import checks
from kubette.registry.decoding import Defaults
from kubette.registry.metadata import standard_finalizer
from kubette.registry.strategy import Cells, Context, Draft, Strategy, SubresourceStrategy

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
DEFAULTS = Defaults({"core.v1.NamespaceStatus": {"phase": "Active"}})


@DEFAULTS.of("core.v1.Namespace")
def label_namespace(namespace: dict[str, Any]) -> None:
    metadata = namespace.get("metadata", EMPTY)
    if (name := metadata.get("name")) and dig(metadata, "labels", NAMESPACE_NAME_LABEL) != name:
        namespace["metadata"] = with_value(metadata, ("labels", NAMESPACE_NAME_LABEL), name)


class NamespaceStrategy(Strategy):
    name_rule = staticmethod(names.dns_label)
    returns_deleted_object = True
    selectable_fields = {"status.phase": text_at("status", "phase")}
    defaults = DEFAULTS

    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.subresources["finalize"] = SubresourceStrategy(_keep_status, _validate_finalize, untracked=[("status",)])

    def prepare_create(self, context: Context, obj: Draft) -> None:
        obj["status"] = {"phase": "Active"}
        if "kubernetes" not in (finalizers := obj["spec"].get("finalizers", ())):
            obj["spec"] = {"finalizers": [*finalizers, "kubernetes"]}
        if not self.name_rule(name_of(obj)):
            label_namespace(obj)  # a generated name was unknown when the defaults ran

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        for finalizer in () if old else obj["spec"]["finalizers"]:
            yield from _validate_finalizer(finalizer, "spec.finalizers")

    def validate_status(self, obj: Obj, old: Obj) -> Iterator[FieldError]:
        expected, when = ("Terminating", "not empty") if is_terminating(obj) else ("Active", "empty")
        if (phase := obj["status"]["phase"]) != expected:
            yield FieldError.invalid(
                "status.Phase", phase, f"may only be '{expected}' if `deletionTimestamp` is {when}"
            )

    def first_deletion(self, obj: Obj, now: str) -> Obj:
        return with_value(obj, ("status", "phase"), "Terminating")

    def holds_deletion(self, obj: Obj) -> bool:
        return "finalizers" in obj["spec"]

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), obj["status"]["phase"], age_of(obj, now)]


def _keep_status(context: Context, obj: Draft, old: Obj) -> None:
    obj["status"] = old["status"]


def _validate_finalize(obj: Obj, old: Obj) -> Iterator[FieldError]:
    for index, finalizer in enumerate(obj["spec"].get("finalizers", ())):
        yield from _validate_finalizer(finalizer, f"spec.finalizers[{index}]")


def _validate_finalizer(finalizer: str, path: str) -> Iterator[FieldError]:
    yield from checks.follows(names.qualified_name, finalizer, path)
    yield from checks.follows(standard_finalizer, finalizer, path)
