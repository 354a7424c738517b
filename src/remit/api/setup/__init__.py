"""Set a workspace up: its settings, keys, servers and skills. None of this opens the journal."""
