"""Repairs, drills and other long work in the background. Start with jobs.py."""
