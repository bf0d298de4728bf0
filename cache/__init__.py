"""Recipes, keys and HDF5 entries. docs/cache.md describes the format and its promises."""

import shlex
from pathlib import Path

from data_manifests import DEFAULT_MANIFEST

DEFAULT_CACHE = Path("feature_cache")


def with_paths(command: str, manifest: Path, cache: Path) -> str:
    """A command with --manifest and --cache where they are not the defaults, ready to paste."""
    if manifest != DEFAULT_MANIFEST:
        command += f" --manifest {shlex.quote(str(manifest))}"
    if cache != DEFAULT_CACHE:
        command += f" --cache {shlex.quote(str(cache))}"
    return command
