"""Task pools: workers claim task files, a reviewer judges each round's results, and a planner writes the next round."""
