"""The one runner: decoded frames in, cache entries out."""
