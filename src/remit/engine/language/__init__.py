"""Word what Remit says by itself, such as briefs and reminders, in the owner's language."""
