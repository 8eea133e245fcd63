"""Build a generation from source. Start with building.py."""
