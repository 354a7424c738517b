"""Build what a model sees, and say why each part is there."""
