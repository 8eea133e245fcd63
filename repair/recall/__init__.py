"""What a reader gets of a store: views, search and context. Start with views.py."""
