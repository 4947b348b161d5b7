"""What admission and conversion webhooks share: how one is called, and which configurations of one are valid."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.interfaces import WebhookCaller, WebhookFailure
from kubette.api.objects import Obj
from kubette.registry import checks
from kubette.tasks import new_uid

REVIEW_VERSIONS = ("v1", "v1beta1")
_FORM = "; desired format: https://host[/path]"


class WebhookClient:
    def __init__(self, caller: Callable[[], WebhookCaller], random: Random) -> None:
        self._caller, self._random = caller, random

    def review(self, group: str, kind: str, versions: Sequence[str], request: Obj) -> Obj:
        """In the first of the webhook's versions that is known."""
        version = next((each for each in versions if each in REVIEW_VERSIONS), "v1")
        return {"kind": kind, "apiVersion": f"{group}/{version}", "request": {"uid": new_uid(self._random), **request}}

    async def call(self, client_config: Obj, review: Obj, timeout: float) -> Obj:
        return await self._caller().call(client_config, review, timeout)


def response_to(review: Obj, answer: Any) -> Obj:
    """The response in a webhook's answer to a conversion or admission review. Raises `WebhookFailure`."""
    strict = review["apiVersion"].endswith("/v1")
    if type(answer) is not dict or type(response := answer.get("response")) is not dict:
        raise WebhookFailure("webhook response was absent")
    if strict and (uid := response.get("uid", "")) != review["request"]["uid"]:
        raise WebhookFailure(f'expected response.uid="{review["request"]["uid"]}", got "{uid}"')
    expected, given = (f"{each.get('apiVersion', '/')}, Kind={each.get('kind', '')}" for each in (review, answer))
    if strict and given != expected:
        raise WebhookFailure(f"expected webhook response of {expected}, got {given}")
    return response


def validate_client_config(config: Obj, path: str) -> Iterator[FieldError]:
    if ("url" in config) == ("service" in config):
        yield FieldError.required(path, "exactly one of url or service is required")
    elif "url" in config:
        yield from _validate_url(config["url"], f"{path}.url")
    else:
        yield from _validate_service(config["service"], f"{path}.service")


def _validate_url(text: str, path: str) -> Iterator[FieldError]:
    from kubette.cel.formats import parse_url

    try:
        url = parse_url(text)
    except ValueError as error:
        yield FieldError.required(path, f"url must be a valid URL: {error}{_FORM}")
        return
    if url.scheme != "https":
        yield FieldError.invalid(path, url.scheme, f"'https' is the only allowed URL scheme{_FORM}")
    if not url.host:
        yield FieldError.invalid(path, "", f"host must be specified{_FORM}")
    extras = {"user information is": url.user, "fragments are": url.fragment, "query parameters are": url.query}
    for what, given in extras.items():
        if given:
            yield FieldError.invalid(path, given, f"{what} not permitted in the URL")


def _validate_service(service: Obj, path: str) -> Iterator[FieldError]:
    for key, reported in (("name", "namespace"), ("namespace", "name")):  # upstream has these two paths crossed
        if not service[key]:
            yield FieldError.required(f"{path}.{reported}", f"service {key} is required")
    if not 0 < service["port"] < 65536:
        yield FieldError.invalid(
            f"{path}.port", service["port"], "port is not valid: must be between 1 and 65535, inclusive"
        )
    if (route := service.get("path", "")) in ("", "/"):
        return
    if not route.startswith("/"):
        yield FieldError.invalid(f"{path}.path", route, "must start with a '/'")
    for index, segment in enumerate(route[1:].removesuffix("/").split("/")):
        problems = [f": {problem}" for problem in names.dns_subdomain(segment)] if segment else [" may not be empty"]
        yield from (FieldError.invalid(f"{path}.path", route, f"segment[{index}]{problem}") for problem in problems)


def validate_review_versions(versions: Sequence[str] | None, path: str) -> Iterator[FieldError]:
    known = ", ".join(REVIEW_VERSIONS)
    if not versions:
        yield FieldError.required(path, f"must specify one of {known}")
        return
    seen = set()
    for index, version in enumerate(versions):
        if version in seen:
            yield FieldError.invalid(f"{path}[{index}]", version, "duplicate version")
        else:
            yield from checks.follows(names.dns_1035_label, version, f"{path}[{index}]")
        seen.add(version)
    if seen.isdisjoint(REVIEW_VERSIONS):
        yield FieldError.invalid(path, versions, f"must include at least one of {known}")
