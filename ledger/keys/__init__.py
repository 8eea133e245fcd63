"""Sealing, and the key stores that can really forget. Start with keystore.py."""
