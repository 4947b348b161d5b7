"""An Ingress that names no class gets the default one."""

from kubette.api.objects import annotations_of, name_of, newest
from kubette.registry.admission import Attributes, Plugin

DEFAULT_ANNOTATION = "ingressclass.kubernetes.io/is-default-class"


class DefaultIngressClass(Plugin):
    targets = ("ingresses.networking.k8s.io",)

    async def mutate(self, attributes: Attributes) -> None:
        ingress = attributes.object
        if "ingressClassName" in ingress["spec"] or "kubernetes.io/ingress.class" in annotations_of(ingress):
            return
        classes = self.cache.in_namespace("ingressclasses.networking.k8s.io").values()
        if default := newest(each for each in classes if annotations_of(each).get(DEFAULT_ANNOTATION) == "true"):
            attributes.replace_spec({**ingress["spec"], "ingressClassName": name_of(default)})
