"""Turn runs, approvals and costs into text and JSON. Every front end uses these."""
