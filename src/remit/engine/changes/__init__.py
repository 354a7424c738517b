"""Change files: staging, patches, trust labels and undo."""
