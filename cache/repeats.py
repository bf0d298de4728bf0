"""Rows that stand for the same moment as the one before, as when a short video is asked for many clips.

No such row is written now. Entries of format 1 may hold them, and reading leaves them out.
"""

import numpy as np

from cache.recipe import Recipe

SAMPLINGS = ("windows", "middles of windows", "key frames")  # the others promise a fixed number of rows


def distinct_steps(times: np.ndarray) -> np.ndarray:
    """The numbers of the rows to keep, from their (rows, 2) times."""
    return np.flatnonzero(np.diff(times, axis=0, prepend=np.nan).any(axis=1))


def may_have_repeats(recipe: Recipe, format_version: int) -> bool:
    """A recipe without a sampling has the rows of the one that it reads."""
    samplings = [each.settings["sampling"] for each in recipe.lineage() if "sampling" in each.settings]
    return format_version == 1 and bool(samplings) and samplings[0] in SAMPLINGS
