"""From manifest rows and cache entries to the batches that a head reads."""
