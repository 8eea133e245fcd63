"""Tokens, the audit trail, and proofs about the log. Start with audit.py."""
