"""Patterns of several agents. Each is child runs with different inputs, resumed by running it again."""
