"""The proxy through which sandboxed commands download: what it passes, to whom, and with whose passwords."""
