"""Read a bank's CSV export, and do the sums in code."""
