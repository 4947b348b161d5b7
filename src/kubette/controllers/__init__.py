"""The controllers: small level-based reconcilers that know only a `Client`."""
