"""Nothing is written into a namespace that is absent, or created in one that is being deleted."""

from kubette.api import errors
from kubette.api.resources import NAMESPACES
from kubette.registry.admission import Attributes, Plugin

IMMORTAL = ("default", "kube-system", "kube-public")


class NamespaceLifecycle(Plugin):
    operations = ("CREATE", "UPDATE", "DELETE")

    async def mutate(self, attributes: Attributes) -> None:
        if attributes.operation == "DELETE":
            if attributes.name in IMMORTAL and attributes.resource == NAMESPACES:
                raise attributes.forbidden("this namespace may not be deleted")
        elif name := attributes.request.namespace:
            namespace = await self.reader.look_up("namespaces", "", name)
            if namespace is None or "deletionTimestamp" in namespace["metadata"]:
                self._refuse(attributes, name, exists=namespace is not None)

    def _refuse(self, attributes: Attributes, name: str, *, exists: bool) -> None:
        if attributes.resource.plural == "localsubjectaccessreviews":
            return  # a review must not reveal whether the namespace exists
        if not exists:
            raise errors.not_found(NAMESPACES, name)
        if attributes.operation == "CREATE":
            message = f"namespace {name} is being terminated"
            cause = {"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"}
            why = f"unable to create new content in namespace {name} because it is being terminated"
            raise attributes.forbidden(why, [cause])
