"""Moving in from other runtimes, sharing a workspace as a template, and backing one up."""
