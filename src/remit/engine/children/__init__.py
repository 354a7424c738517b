"""Start, list and revoke child runs."""
