"""Endpoints and load balancers for Services."""
