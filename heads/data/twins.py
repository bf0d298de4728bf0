"""Videos whose features are the same or nearly so, which betrays a copy where its pictures are not at hand."""

import functools

import numpy as np

from pipeline.copies.neighbours import nearest_of_others

SKETCH_WIDTH = 64
CHANCE_OF_A_FALSE_PAIR = 1e-4  # in a whole data set
LOOSEST_RATIO = 0.3  # of the distance to a twin, over that to the next video
FEWEST_VIDEOS = 8  # with fewer, nothing tells how close is close


def sketch_of(mean: np.ndarray) -> np.ndarray:
    """A video's mean features, cut down to a vector that keeps their distances."""
    if len(mean) <= SKETCH_WIDTH:
        return mean.astype(np.float32)
    return mean.astype(np.float32) @ _projection(len(mean))


@functools.cache
def _projection(width: int) -> np.ndarray:
    """Saved sketches depend on it, and numpy promises the same numbers only from its old generator."""
    return np.random.RandomState(0).normal(0, SKETCH_WIDTH**-0.5, (width, SKETCH_WIDTH)).astype(np.float32)


def find_twins(sketches: np.ndarray) -> list[tuple[int, int, bool]]:
    """Pairs of their places, and whether the two are identical."""
    first_with: dict[bytes, int] = {}
    firsts = [first_with.setdefault(sketch.tobytes(), place) for place, sketch in enumerate(sketches)]
    twins = [(first, place, True) for place, first in enumerate(firsts) if first != place]
    distinct = list(first_with.values())
    if len(distinct) >= FEWEST_VIDEOS:
        twins += [(distinct[a], distinct[b], False) for a, b in _near_pairs(sketches[distinct])]
    return twins


def _near_pairs(points: np.ndarray) -> list[tuple[int, int]]:
    """Those that are each other's nearest, and far nearer than the next."""
    places = np.arange(len(points))
    nearest, distances = nearest_of_others(points, places)
    is_mutual = nearest[nearest] == places
    _, beyond = nearest_of_others(points, np.where(is_mutual, np.minimum(places, nearest), places))

    # Among points that fill D dimensions, a ratio below r comes by chance once in r^-D, and the nearest lies at
    # about n^(-1/D) of the usual distance. So features of few dimensions must be far closer to count.
    usual = np.median(np.linalg.norm(points - points[np.random.default_rng(0).permutation(places)], axis=1))
    sparseness = np.log(max(usual / np.median(beyond), 1.0)) / np.log(len(points))  # 1 / D
    ratio = min(LOOSEST_RATIO, (CHANCE_OF_A_FALSE_PAIR / len(points)) ** sparseness)
    is_twin = is_mutual & (places < nearest) & (distances < ratio * beyond)
    return [(int(place), int(nearest[place])) for place in np.flatnonzero(is_twin)]
