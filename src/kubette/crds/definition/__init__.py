"""CustomResourceDefinition. What a CRD then serves is in `registry.custom`."""
