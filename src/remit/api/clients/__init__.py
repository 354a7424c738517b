"""What the service's channels, protocols and web server need of a workspace."""
