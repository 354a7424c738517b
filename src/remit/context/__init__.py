"""What a model sees, and why."""
