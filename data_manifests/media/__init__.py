"""What a video is before its pixels are read: which files count as videos, and when each frame is shown."""

MAX_PIXELS = 8192 * 8192  # of a frame
