"""Builders for CRDs and their objects."""

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def object_of(**properties):
    return {"type": "object", "properties": properties}


def version(name="v1", schema=ANYTHING, *, storage=True, **fields):
    return {"name": name, "served": True, "storage": storage, "schema": {"openAPIV3Schema": schema}, **fields}


def definition(*versions, group="example.com", kind="Widget", scope="Cluster", names=None, **spec):
    names = {"plural": f"{kind.lower()}s", "kind": kind, **(names or {})}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": list(versions) or [version()], **spec},
    }


def widget(name="a", api_version="example.com/v1", **fields):
    return {
        "apiVersion": api_version,
        "kind": "Widget",
        **fields,
        "metadata": {"name": name, **fields.get("metadata", {})},
    }


async def defined(plane, *versions, **spec):
    crd = await plane.create(definition(*versions, **spec))
    await plane.settle()
    return await plane.current(crd)


async def redefine(plane, crd, *versions):
    await plane.patch(crd, {"spec": {"versions": list(versions)}})
    await plane.settle()


def converting(client_config):
    return {"strategy": "Webhook", "webhook": {"clientConfig": client_config, "conversionReviewVersions": ["v1"]}}
