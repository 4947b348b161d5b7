"""The folders behind a pod's volumes."""
