"""Everything that is kept on disk: the workspace's files and settings, the journal, and the history for undo."""
