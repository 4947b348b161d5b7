"""CSIDriver: what a storage driver supports and asks for."""

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of, with_value
from kubette.kinds.printing import age_of
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Draft, Strategy


class CSIDriverStrategy(Strategy):
    unconditional_update = False
    returns_deleted_object = True
    defaults = Defaults(
        {
            "storage.v1.CSIDriverSpec": {
                "attachRequired": True,
                "podInfoOnMount": False,
                "volumeLifecycleModes": ["Persistent"],
                "storageCapacity": False,
                "fsGroupPolicy": "ReadWriteOnceWithFSType",
                "requiresRepublish": False,
                "seLinuxMount": False,
            }
        }
    )

    def prepare_create(self, context: Context, obj: Draft) -> None:
        # MutableCSINodeAllocatableCount is off.
        obj["spec"] = with_value(obj["spec"], ("nodeAllocatableUpdatePeriodSeconds",), None)

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        self.prepare_create(context, obj)
        if obj["spec"] != old["spec"]:  # it has no generation until its first change
            obj["metadata"]["generation"] = old["metadata"].get("generation", 0) + 1

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        spec = obj["spec"]
        policies = ("File", "None", "ReadWriteOnceWithFSType")
        yield from checks.one_of(spec["fsGroupPolicy"], policies, "spec.fsGroupPolicy")
        for mode in spec["volumeLifecycleModes"]:
            yield from checks.one_of(mode, ("Persistent", "Ephemeral"), "spec.volumeLifecycleModes")
        audiences: set[str] = set()
        for request, at in checks.items(spec, "tokenRequests", "spec"):
            duplicates = list(checks.unique(request["audience"], audiences, f"{at}.audience"))
            yield from duplicates or _validate_lifetime(request.get("expirationSeconds"), f"{at}.expirationSeconds")
        if old:
            yield from checks.immutable(spec["attachRequired"], old["spec"]["attachRequired"], "spec.attachedRequired")
            modes, old_modes = spec["volumeLifecycleModes"], old["spec"]["volumeLifecycleModes"]
            yield from checks.immutable(modes, old_modes, "spec.volumeLifecycleModes")

    def cells(self, obj: Obj, now: float) -> Cells:
        spec = obj["spec"]
        audiences = [request["audience"] for request in spec.get("tokenRequests", ())]
        return [
            name_of(obj),
            *(spec[key] for key in ("attachRequired", "podInfoOnMount", "storageCapacity")),
            ",".join(audiences) if audiences else "<unset>",
            spec["requiresRepublish"],
            ",".join(spec["volumeLifecycleModes"]),
            age_of(obj, now),
        ]


def _validate_lifetime(seconds: int | None, path: str) -> Errors:
    if seconds is not None and seconds < 600:
        yield FieldError.invalid(path, seconds, "may not specify a duration less than 10 minutes")
    elif seconds is not None and seconds > 2**32:
        yield FieldError.invalid(path, seconds, "may not specify a duration larger than 2^32 seconds")
