"""Draw on a terminal, and read from one."""
