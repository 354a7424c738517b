"""The service over HTTP. It decides nothing."""
