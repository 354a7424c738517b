"""`Workspace` wires the parts together. Every way in, the command line too, goes through it."""
