"""Agents in processes of their own, and the way from the API server to them."""
