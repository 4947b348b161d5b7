"""kubette's side of the helper process, for the process runtime and the container runtime."""
