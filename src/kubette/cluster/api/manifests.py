"""Applies manifests, as `kubectl apply --server-side --force-conflicts` would."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Obj, deep_copy, name_of, namespace_of, with_metadata
from kubette.api.requests import APPLY_PATCH
from kubette.cluster.api.lookup import resource_of
from kubette.formats import files
from kubette.formats.files import Document

Source = Mapping[str, Any] | str | os.PathLike[str]
_APPLIED_FIRST = ("Namespace", "CustomResourceDefinition")
# What admission looks up for other objects goes before them, and webhooks go after what they would block.
_RANKS = {
    **dict.fromkeys(_APPLIED_FIRST, 0),
    **dict.fromkeys(("ServiceAccount", "PriorityClass", "RuntimeClass", "StorageClass", "LimitRange"), 1),
    **dict.fromkeys(("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"), 3),
}
SERVER_FIELDS = dict.fromkeys(("managedFields", "resourceVersion", "uid", "creationTimestamp", "generation"))


def rank_of(kind: str) -> int:
    return _RANKS.get(kind, 2)


def documents_of(source: Source | Iterable[Source]) -> list[Document]:
    """From objects, YAML or JSON text, or the paths of files and folders."""
    if isinstance(source, Mapping):
        return list(files.objects_in([Document("the object", 0, copied(source))]))
    if isinstance(source, str) and ("\n" in source or source.lstrip().startswith("{")):
        return list(files.objects_in(files.parse_documents(files.without_marks(source), "the text")))
    if isinstance(source, str | os.PathLike):
        return files.read_objects([source])
    if not isinstance(source, Iterable):
        raise InputError(f"expected a dict, YAML text or a path, not {type(source).__name__}")
    return [document for each in source for document in documents_of(each)]


def copied(value: Any) -> Any:
    try:
        return deep_copy(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the object has no JSON form: {error}") from None


async def apply_documents(
    client: Client,
    documents: Sequence[Document],
    *,
    rest: Callable[[], Awaitable[None]] | None = None,
    namespace: str = "default",
    manager: str = "kubette",
    locate: bool = False,
) -> list[Obj]:
    """The results, in the documents' order. With `locate`, a refusal is an `InputError` that names file and line."""
    results: dict[int, Obj] = {}
    for index in sorted(range(len(documents)), key=lambda index: rank_of(documents[index].value["kind"])):
        document = documents[index]
        try:
            results[index] = await _apply(client, document.value, namespace, manager)
        except InputError as error:
            raise document.error(error) from None
        except ApiError as error:
            if locate:
                raise document.error(error) from None
            if document.line:
                error.add_note(f"in {document.source}:{document.line}")
            raise
        if rest and document.value["kind"] in _APPLIED_FIRST:
            await rest()
    return [results[index] for index in sorted(results)]


async def _apply(client: Client, obj: Obj, namespace: str, manager: str) -> Obj:
    resource = resource_of(await client.discover(), obj)
    namespace = (namespace_of(obj) or namespace) if resource.namespaced else ""
    obj = with_metadata(obj, **SERVER_FIELDS, namespace=namespace or None)
    options = {"fieldManager": manager, "fieldValidation": "Strict"}
    if not name_of(obj):
        return await client.create(resource, obj, options=options)  # type: ignore[no-any-return]
    applied: Obj = await client.call(
        "patch", resource, namespace, name_of(obj), "", obj, options | {"force": "true"}, APPLY_PATCH
    )
    return applied
