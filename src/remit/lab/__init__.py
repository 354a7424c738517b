"""Experiments on the real runtime, with any model."""
