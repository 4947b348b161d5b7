"""Field ownership: `managedFields` on every write, and server-side apply."""
