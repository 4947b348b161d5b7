"""The kinds of the networking.k8s.io group."""
