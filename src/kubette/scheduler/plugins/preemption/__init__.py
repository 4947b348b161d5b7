"""Making room for a pod by evicting pods of lower priority."""
