"""Drawing on frames, charts, and pictures of cache entries."""
