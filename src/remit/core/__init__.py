"""The types that everything else is built from. Nothing here does I/O."""
