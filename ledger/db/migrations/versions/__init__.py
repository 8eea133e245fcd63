"""Internal. One module for each migration."""
