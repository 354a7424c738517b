"""What is remembered, on what evidence, and for how long."""
