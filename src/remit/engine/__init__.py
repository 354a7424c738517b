"""The loop, and the one door through which a call takes effect."""
