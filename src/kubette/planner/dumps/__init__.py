"""Takes, reads and completes dumps of a cluster."""
