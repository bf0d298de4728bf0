"""From each held-out video's outcome to metrics, their intervals, and comparisons between runs."""
