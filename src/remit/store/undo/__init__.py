"""Snapshots and earlier versions of files."""
