"""All that the API server knows about a pod spec, whether in a Pod or in a workload's template."""
