"""One index over everything that a run might need, and how its hits are ranked."""
