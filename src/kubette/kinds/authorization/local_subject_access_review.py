"""LocalSubjectAccessReview: may that user do this in one namespace?"""

from collections.abc import Iterator

from kubette.api.errors import FieldError
from kubette.api.objects import Obj, namespace_of
from kubette.kinds.authorization.subject_access_review import SubjectAccessReviewStrategy


class LocalSubjectAccessReviewStrategy(SubjectAccessReviewStrategy):
    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        yield from super().validate(obj, old)
        spec = obj["spec"]
        if "resourceAttributes" in spec and (given := spec["resourceAttributes"].get("namespace", "")) != namespace_of(
            obj
        ):
            yield FieldError.invalid("spec.resourceAttributes.namespace", given, "must match metadata.namespace")
        if "nonResourceAttributes" in spec:
            why = "disallowed on this kind of request"
            yield FieldError.invalid("spec.nonResourceAttributes", spec["nonResourceAttributes"], why)
