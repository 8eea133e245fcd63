"""Stores that something else built. Start with adoptions.py."""
