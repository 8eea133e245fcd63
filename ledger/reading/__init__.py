"""Show events and histories to a caller who may read them. Start with reading.py."""
