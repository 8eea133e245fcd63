"""What every front calls."""
