"""The permanent journal beside the keys, which a restore replays. Start with journal.py."""
