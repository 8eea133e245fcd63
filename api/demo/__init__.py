"""A tour of the main job, on invented data. Start with tour.py."""
