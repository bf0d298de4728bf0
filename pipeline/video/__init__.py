"""Upright RGB frames with their times, from video files and frame folders."""

# Part of every recipe: raise it when the same video would give other pixels or times.
DECODER_VERSION = 2
