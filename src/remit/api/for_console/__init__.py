"""Look through a workspace, for the console's pages: its runs, files, notes, library and patches."""
