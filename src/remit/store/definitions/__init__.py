"""Load the Markdown files that define agents, skills and contracts."""
