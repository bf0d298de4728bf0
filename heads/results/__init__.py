"""From each held-out video's outcome to figures, their intervals, and comparisons between runs."""
