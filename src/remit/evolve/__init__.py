"""Test skills and agents on cases, and improve them when the evidence supports it."""
