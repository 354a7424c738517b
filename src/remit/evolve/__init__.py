"""Cases, evaluation, and changes to skills and agents that rest on evidence."""
