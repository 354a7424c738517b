"""`Workspace` and its facades. Every front end, including the command line, goes through these."""
