"""The journal of events, and the tables beside it. All SQL on the journal's database is in this package."""
