"""Tools that reach outside services and formats."""
