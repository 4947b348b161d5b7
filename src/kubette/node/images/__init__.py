"""Container images: their names, the store that clusters share, archives, registries and unpacking."""
