"""Import from other runtimes, share a workspace as a template, and back one up."""
