"""The built-in scheduled jobs, such as the morning brief and inbox triage."""
