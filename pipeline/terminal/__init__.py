"""What the `pipe` and `heads` commands share at a terminal."""
