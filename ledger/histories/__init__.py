"""Segments, the events in them, and the memory derived from them. Start with segments.py."""
