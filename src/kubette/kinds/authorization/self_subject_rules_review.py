"""SelfSubjectRulesReview: what may I do in this namespace?"""

from typing import Any

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.api.resource import Resource
from kubette.kinds.reviews import ReviewStrategy
from kubette.registry.auth.rbac import Authorizer, missing_role
from kubette.registry.strategy import Context


class SelfSubjectRulesReviewStrategy(ReviewStrategy):
    def __init__(self, resource: Resource[Any], authorizer: Authorizer) -> None:
        super().__init__(resource)
        self._authorizer = authorizer

    def answer(self, context: Context, review: Obj) -> Obj:
        if not (namespace := review["spec"].get("namespace")):
            raise errors.bad_request("no namespace on request")
        grants = list(self._authorizer.grants(context.request.user, namespace))
        rules = [rule for grant in grants for rule in grant.rules or ()]
        status = {
            "resourceRules": [rule for rule in rules if "resources" in rule],
            "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
            "incomplete": False,
        }
        absent = [missing_role(grant.binding["roleRef"]) for grant in grants if grant.rules is None]
        problem = {"evaluationError": errors.summary(absent)} if absent else {}
        return {**self.header, "metadata": {}, "spec": {}, "status": status | problem}
