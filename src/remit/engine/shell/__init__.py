"""A conversation's shell: its commands and jobs, their network, and the account of what they did."""
