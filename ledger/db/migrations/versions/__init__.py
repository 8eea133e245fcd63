"""One module for each migration, numbered in the order in which they run."""
