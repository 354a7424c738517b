"""Confine commands, and observe what they do."""
