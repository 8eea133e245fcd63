"""A store's options, recipe, generations and runs. Start with stores.py."""
