"""Read and set a git repository's state."""
