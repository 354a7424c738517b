"""What lives on disk: the workspace's files, its settings, the journal and the history."""
