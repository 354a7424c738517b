"""Paths, zones, locks and safe file access."""
