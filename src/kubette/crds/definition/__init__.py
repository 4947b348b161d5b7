"""CustomResourceDefinition. What a CRD then serves is in `crds.custom_resource`."""
