"""The journal of events, and the tables beside it. All SQL about runs is here."""
