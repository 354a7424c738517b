"""Ways for the owner to be reached, and to answer, away from the terminal."""
