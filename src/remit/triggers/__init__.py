"""Work that starts by itself: when, whether, and what comes of it."""
