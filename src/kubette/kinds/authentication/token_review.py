"""TokenReview: whose token is this?"""

from kubette.api import errors
from kubette.api.interfaces import API_AUDIENCES
from kubette.api.objects import Obj
from kubette.kinds.reviews import ReviewStrategy
from kubette.registry.auth import tokens
from kubette.registry.call import Call


class TokenReviewStrategy(ReviewStrategy):
    def answer(self, call: Call, review: Obj) -> Obj:
        if not (token := review["spec"].get("token")):
            raise errors.bad_request("token is required for TokenReview in authentication")
        verdict = tokens.review(self.registry, token, review["spec"].get("audiences") or API_AUDIENCES)
        if verdict.user is None:
            return {**review, "status": {"user": {}, "error": verdict.error}}
        return {**review, "status": {"authenticated": True, "user": verdict.user.info, "audiences": verdict.audiences}}
