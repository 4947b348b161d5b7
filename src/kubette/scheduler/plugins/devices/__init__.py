"""Dynamic resource allocation: finds devices for the ResourceClaims of a pod."""
