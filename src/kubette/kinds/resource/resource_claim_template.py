"""ResourceClaimTemplate: from which each pod gets a claim of its own."""

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, namespace_of
from kubette.kinds.resource import requests
from kubette.registry import checks, metadata
from kubette.registry.call import Call
from kubette.registry.checks import Errors
from kubette.registry.strategy import Draft, Strategy


class ResourceClaimTemplateStrategy(Strategy):
    returns_deleted_object = True

    def prepare_create(self, call: Call, obj: Draft) -> None:
        obj["spec"] = {**obj["spec"], "spec": requests.without_gated(obj["spec"]["spec"])}

    def prepare_update(self, call: Call, obj: Draft, old: Obj) -> None:
        self.prepare_create(call, obj)

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        template = obj["spec"]
        if old:
            yield from checks.immutable(template, old["spec"], "spec")
        else:
            yield from requests.validate_admin_requests(self.registry.store.cache, namespace_of(obj), template["spec"])
        yield from _validate_template_metadata(template["metadata"], "spec.metadata")
        yield from requests.validate_spec(template["spec"], "spec.spec")


def _validate_template_metadata(meta: Obj, path: str) -> Errors:
    yield from metadata.validate_annotations(meta.get("annotations"), f"{path}.annotations")
    yield from metadata.validate_labels(meta.get("labels"), f"{path}.labels")
    for key in meta:
        if key not in ("annotations", "labels"):
            yield FieldError.forbidden(f"{path}.{'uID' if key == 'uid' else key}", "cannot be set")
