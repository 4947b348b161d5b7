"""TokenReview asks whose token this is, and SelfSubjectReview asks who the caller is."""

from typing import Any

from kubette.api import errors
from kubette.api.interfaces import API_AUDIENCES
from kubette.api.objects import Obj
from kubette.api.resource import Resource
from kubette.kinds.reviews import ReviewStrategy
from kubette.registry.auth.tokens import Authenticator
from kubette.registry.strategy import Context


class TokenReviewStrategy(ReviewStrategy):
    def __init__(self, resource: Resource[Any], authenticator: Authenticator) -> None:
        super().__init__(resource)
        self._authenticator = authenticator

    def answer(self, context: Context, review: Obj) -> Obj:
        if not (token := review["spec"].get("token")):
            raise errors.bad_request("token is required for TokenReview in authentication")
        verdict = self._authenticator.review(token, review["spec"].get("audiences") or API_AUDIENCES)
        if verdict.user is None:
            return {**review, "status": {"user": {}, "error": verdict.error}}
        return {**review, "status": {"authenticated": True, "user": verdict.user.info, "audiences": verdict.audiences}}


class SelfSubjectReviewStrategy(ReviewStrategy):
    def answer(self, context: Context, review: Obj) -> Obj:
        status = {"userInfo": context.request.user.info}
        return {**self.header, "metadata": {"creationTimestamp": context.now()}, "status": status}
