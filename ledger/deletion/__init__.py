"""Holds, erasure, expiry and receipts. Start with erasure.py."""
