"""Validate a contract, and check a run against it."""
