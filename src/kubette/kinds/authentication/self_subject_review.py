"""SelfSubjectReview: who am I?"""

from kubette.api.objects import Obj
from kubette.kinds.reviews import ReviewStrategy
from kubette.registry.call import Call


class SelfSubjectReviewStrategy(ReviewStrategy):
    def answer(self, call: Call, review: Obj) -> Obj:
        status = {"userInfo": call.request.user.info}
        return {**self.header, "metadata": {"creationTimestamp": call.now()}, "status": status}
