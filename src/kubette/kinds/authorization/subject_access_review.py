"""SubjectAccessReview: may that user do this?"""

from collections.abc import Iterator

from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.requests import User
from kubette.kinds.authorization.self_subject_access_review import SelfSubjectAccessReviewStrategy
from kubette.registry.call import Call


class SubjectAccessReviewStrategy(SelfSubjectAccessReviewStrategy):
    def subject(self, call: Call, spec: Obj) -> User:
        return User(spec.get("user", ""), tuple(spec.get("groups", ())), spec.get("uid", ""), spec.get("extra", {}))

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        if "user" not in obj["spec"] and "groups" not in obj["spec"]:
            yield FieldError.invalid("spec.user", "", "at least one of user or group must be specified")
        yield from super().validate(obj, old)
