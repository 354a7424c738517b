"""The command line and the chat. They send commands and draw events, and decide nothing."""
