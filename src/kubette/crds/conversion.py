"""Moves custom resources between the versions of their CRD, by renaming them or through its webhook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubette.api import errors
from kubette.api.interfaces import WebhookFailure
from kubette.api.objects import EMPTY, Obj, with_metadata
from kubette.registry import metadata
from kubette.registry.webhooks import WebhookClient, response_to

TIMEOUT = 30.0


async def convert(client: WebhookClient, conversion: Obj, objects: Sequence[Obj], api_version: str) -> Sequence[Obj]:
    """None of the objects is in that version yet."""
    if conversion.get("strategy") != "Webhook":
        return [{**obj, "apiVersion": api_version} for obj in objects]
    webhook = conversion["webhook"]
    request = {"desiredAPIVersion": api_version, "objects": objects}
    review = client.review("apiextensions.k8s.io", "ConversionReview", webhook["conversionReviewVersions"], request)
    try:
        answer = await client.call(webhook["clientConfig"], review, TIMEOUT)
        converted = _converted_objects(review, answer)
        return [_restored(new, old, api_version) for new, old in zip(converted, objects, strict=True)]
    except WebhookFailure as failure:
        subject = f"{objects[0]['apiVersion']}, Kind={objects[0]['kind']}"
        what = failure if str(failure).startswith("returned ") else f"failed: {failure}"
        raise errors.unclassified(f"conversion webhook for {subject} {what}") from None


def _converted_objects(review: Obj, answer: Any) -> Sequence[Any]:
    response = response_to(review, answer)
    result = response["result"] if type(response.get("result")) is dict else {}
    if (status := result.get("status", "")) != "Success":
        raise WebhookFailure(result.get("message") or f"response.result.status was '{status}', not 'Success'")
    converted = response["convertedObjects"] if type(response.get("convertedObjects")) is list else []
    if len(converted) != (expected := len(review["request"]["objects"])):
        raise WebhookFailure(f"returned {len(converted)} objects, expected {expected}")
    return converted


def _restored(new: Any, old: Obj, api_version: str) -> Obj:
    """Of the metadata, a webhook may change only labels and annotations."""
    if type(new) is not dict or type(meta := new.get("metadata")) is not dict or "metadata" not in old:
        raise WebhookFailure("returned invalid metadata: missing metadata in converted object")
    for key, expected in (("apiVersion", api_version), ("kind", old["kind"])):
        if new.get(key) != expected:
            raise WebhookFailure(f"returned invalid object: must have {key} {expected}, received {new.get(key)}")
    for key in ("name", "namespace", "uid"):
        if (given := meta.get(key) or "") != (expected := old["metadata"].get(key, "")):
            raise WebhookFailure(f"returned invalid object: must have the same {key}: {expected} != {given}")
    changes = {}
    for key, validate in (("labels", metadata.validate_labels), ("annotations", metadata.validate_annotations)):
        changes[key] = texts = meta.get(key) or (EMPTY if old["metadata"].get(key) == EMPTY else None)
        if texts != old["metadata"].get(key) and texts is not None:
            if type(texts) is not dict or any(type(text) is not str for text in texts.values()):
                raise WebhookFailure(f"returned invalid metadata: metadata.{key} must be a map of strings")
            if problem := next(validate(texts, f"metadata.{key}"), None):
                raise WebhookFailure(f"returned invalid metadata: {problem.field}: {problem.message}")
    return with_metadata({**new, "metadata": old["metadata"]}, **changes)
