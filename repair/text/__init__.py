"""Words and values in a text. Start with words.py."""
