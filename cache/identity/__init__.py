"""Which content each manifest row has: by looking at its video, or else by a record."""
