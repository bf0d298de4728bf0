"""Upright RGB frames with their times, from video files and frame folders."""

# Part of every recipe, so raising it makes users compute everything again, and their runs refuse new video. A fix that
# changes only some videos' pixels or times finds their entries instead, as cache/migration.py does.
DECODER_VERSION = 2
