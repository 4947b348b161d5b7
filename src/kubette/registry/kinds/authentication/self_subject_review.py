"""SelfSubjectReview: who am I?"""

from kubette.api.objects import Obj
from kubette.registry.access.reviews import ReviewRules
from kubette.registry.call import Call


class SelfSubjectReviewRules(ReviewRules):
    def answer(self, call: Call, review: Obj) -> Obj:
        status = {"userInfo": call.request.user.info}
        return {**self.header, "metadata": {"creationTimestamp": call.now()}, "status": status}
