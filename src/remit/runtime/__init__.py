"""Build, start and resume runs, from the services that a workspace shares."""
