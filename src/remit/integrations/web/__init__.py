"""Fetch pages and search the web."""
