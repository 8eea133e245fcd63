"""Record events from inside an agent. Start with capture.py."""
