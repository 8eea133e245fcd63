"""Results as people read them, in text and in HTML."""
