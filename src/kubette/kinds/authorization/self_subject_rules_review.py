"""SelfSubjectRulesReview: what may I do in this namespace?"""

from kubette.api import errors
from kubette.api.objects import Obj
from kubette.kinds.reviews import ReviewStrategy
from kubette.registry.auth.rbac import missing_role
from kubette.registry.call import Call


class SelfSubjectRulesReviewStrategy(ReviewStrategy):
    def answer(self, call: Call, review: Obj) -> Obj:
        if not (namespace := review["spec"].get("namespace")):
            raise errors.bad_request("no namespace on request")
        grants = list(self.registry.authorizer.grants(call.request.user, namespace))
        rules = [rule for grant in grants for rule in grant.rules or ()]
        status = {
            "resourceRules": [rule for rule in rules if "resources" in rule],
            "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
            "incomplete": False,
        }
        absent = [missing_role(grant.binding["roleRef"]) for grant in grants if grant.rules is None]
        problem = {"evaluationError": errors.summary(absent)} if absent else {}
        return {**self.header, "metadata": {}, "spec": {}, "status": status | problem}
