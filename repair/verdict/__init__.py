"""Whether a store can be recovered. Start with verdict.py."""
