"""Long-term memory: check claims against their evidence, store them as notes, and tidy or forget them."""
