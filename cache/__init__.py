"""Recipes, keys and HDF5 entries. docs/cache.md describes the format and its promises."""
