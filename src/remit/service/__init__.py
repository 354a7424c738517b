"""The background service that keeps a workspace running."""
