"""The container runtime: OCI images in namespaces of their own, with no daemon and no root."""
