"""Workers, which take runs from Temporal's queues."""
