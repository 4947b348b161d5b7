"""Finds a built-in kind's schema."""

import functools
from collections.abc import Mapping

from kubette.api import schema_data


@functools.cache
def schemas_by_kind() -> Mapping[tuple[str, str, str], str]:
    """Their names by group, version and kind. Lists, options and the kinds of subresources are among them."""
    return {
        (kind["group"], kind["version"], kind["kind"]): name
        for name in schema_data.schema_names()
        for kind in schema_data.schema(name).get("x-kubernetes-group-version-kind", ())
    }
