"""Read other agent programs' folders."""
