"""The changes that a question can make to a cluster."""
