"""The command line and the terminal chat. They call `api`, and draw what comes back."""
