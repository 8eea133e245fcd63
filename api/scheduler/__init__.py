"""What `serve` does unasked. Start with scheduler.py."""
