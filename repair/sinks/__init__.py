"""Publish a store to a place outside the ledger. Start with publishing.py."""
