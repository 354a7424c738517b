"""Read and write file formats."""
