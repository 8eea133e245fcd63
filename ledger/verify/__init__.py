"""Check every sealed value, commitment and checkpoint. Start with verify.py."""
