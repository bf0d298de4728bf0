"""Finding the same footage in several files: remuxed, re-encoded, rescaled or trimmed."""
