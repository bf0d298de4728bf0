"""Each point's nearest neighbour among other owners' points, in a time that grows about as their number does."""

from collections.abc import Iterator

import numpy as np

MOST_COMPARISONS = 400_000_000  # in one round
SMALLEST_CELL = 256
LARGEST_CELL = 8192
ROUNDS = 4


def nearest_of_others(points: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (points, width) floats: each one's neighbour, and the distance, which is infinite if it has none.

    Many points are cut into cells at random, several times. That rarely misses a neighbour that is really close.
    """
    nearest = np.zeros(len(points), int)
    squared = np.full(len(points), np.inf)
    cell_size = int(np.clip(MOST_COMPARISONS // max(1, len(points)), SMALLEST_CELL, LARGEST_CELL))
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS if len(points) > cell_size else 1):
        for cell in _cells(points, np.arange(len(points)), cell_size, rng):
            centred = points[cell] - points[cell].mean(axis=0)
            lengths = np.square(centred).sum(axis=1)
            farness = lengths / 2 - centred @ centred.T  # half the squared distance, less what a whole row shares
            farness[owners[cell, None] == owners[cell]] = np.inf
            closest = farness.argmin(axis=1)
            found = np.square(centred - centred[closest]).sum(axis=1)
            is_better = (found < squared[cell]) & (owners[cell] != owners[cell[closest]])
            nearest[cell[is_better]] = cell[closest[is_better]]
            squared[cell[is_better]] = found[is_better]
    return nearest, np.sqrt(squared)


def _cells(points: np.ndarray, members: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves them along the line through two of them, until each part is small enough."""
    if len(members) <= size:
        if len(members):
            yield members
        return
    first, second = points[rng.choice(members, 2, replace=False)]
    middle = len(members) // 2
    order = np.argpartition(points[members] @ (first - second), middle)
    yield from _cells(points, members[order[:middle]], size, rng)
    yield from _cells(points, members[order[middle:]], size, rng)
