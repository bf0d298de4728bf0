"""Recipes, keys and HDF5 entries. docs/cache.md describes the format and its promises."""

from pathlib import Path

DEFAULT_CACHE = Path("feature_cache")
