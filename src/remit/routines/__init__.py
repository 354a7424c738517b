"""The shipped routines, whose facts are gathered by code."""
