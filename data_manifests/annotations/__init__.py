"""Annotation files: one module for each tool's format, and the choice of one video's segments from them."""

from data_manifests.annotations.choosing import Choice, read_segments, segments_of

__all__ = ["Choice", "read_segments", "segments_of"]
