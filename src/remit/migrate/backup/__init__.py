"""Make and restore backups."""
