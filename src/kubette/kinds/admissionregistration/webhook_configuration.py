"""ValidatingWebhookConfiguration and MutatingWebhookConfiguration."""

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.kinds.admissionregistration import matching
from kubette.kinds.printing import age_of
from kubette.registry import checks, webhooks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Strategy

MAX_TIMEOUT = 30
_SIDE_EFFECTS = ("None", "NoneOnDryRun")
_WEBHOOK = {**matching.SELECT_ALL, "failurePolicy": "Fail", "timeoutSeconds": 10}
DEFAULTS = Defaults(
    {
        "admissionregistration.v1.ValidatingWebhook": _WEBHOOK,
        "admissionregistration.v1.MutatingWebhook": {**_WEBHOOK, "reinvocationPolicy": "Never"},
        "admissionregistration.v1.RuleWithOperations": {"scope": "*"},
        "admissionregistration.v1.ServiceReference": {"port": 443},
    }
)


class ValidatingWebhookConfigurationStrategy(Strategy):
    tracks_generation = True
    unconditional_update = False
    standard_finalizers = False
    defaults = DEFAULTS
    sees_empties = (("webhooks",),)

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        return bool(obj.get("webhooks") != old.get("webhooks"))

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        seen: set[str] = set()
        for index, hook in enumerate(obj.get("webhooks", ())):
            yield from _validate_webhook(hook, f"webhooks[{index}]")
            if hook["name"]:
                yield from checks.unique(hook["name"], seen, f"webhooks[{index}].name")

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), len(obj.get("webhooks", ())), age_of(obj, now)]


class MutatingWebhookConfigurationStrategy(ValidatingWebhookConfigurationStrategy):
    """Only reinvocationPolicy sets it apart, and that is checked wherever it appears."""


def _validate_webhook(hook: Obj, path: str) -> Errors:
    yield from checks.required_name(names.dns_subdomain, name := hook["name"], f"{path}.name")
    if name and not names.dns_subdomain(name) and name.count(".") < 2:
        yield FieldError.invalid(
            f"{path}.name", name, "should be a domain with at least three segments separated by dots"
        )
    for rule, at in checks.items(hook, "rules", path):
        yield from matching.validate_rule(rule, at)
    yield from matching.validate_selection(hook, path)
    yield from checks.one_of(hook["failurePolicy"], matching.FAILURE_POLICIES, f"{path}.failurePolicy")
    yield from checks.one_of(hook.get("reinvocationPolicy"), ("IfNeeded", "Never"), f"{path}.reinvocationPolicy")
    if hook.get("sideEffects") is None:
        yield FieldError.required(f"{path}.sideEffects", f"must specify one of {', '.join(_SIDE_EFFECTS)}")
    yield from checks.one_of(hook.get("sideEffects"), _SIDE_EFFECTS, f"{path}.sideEffects")
    if not 1 <= (timeout := hook["timeoutSeconds"]) <= MAX_TIMEOUT:
        why = f"the timeout value must be between 1 and {MAX_TIMEOUT} seconds"
        yield FieldError.invalid(f"{path}.timeoutSeconds", timeout, why)
    yield from webhooks.validate_client_config(hook["clientConfig"], f"{path}.clientConfig")
    yield from webhooks.validate_review_versions(hook["admissionReviewVersions"], f"{path}.admissionReviewVersions")
    if "matchConditions" in hook:
        from kubette.cel.admission import WEBHOOKS

        yield from matching.validate_conditions(hook, path, WEBHOOKS.condition)
