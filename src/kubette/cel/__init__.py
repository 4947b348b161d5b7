"""The Common Expression Language as Kubernetes configures it: typed, with its libraries, and bounded in cost."""
