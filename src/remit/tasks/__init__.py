"""The task pool: task files that workers claim, results that are reviewed, and rounds that follow from the review."""
