"""Cache entries against numpy's own files, which have no checksums. Both are in the page cache when read."""

import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import seconds
from benchmarks.rows import Row
from cache.recipe import Recipe, Source
from cache.store import Cache, FeatureSet

SHAPES = [(5, 1024), (540, 1024), (18, 512, 12, 20), (18, 256, 45, 80)]


def entries(shared: Path, folder: Path) -> Iterator[Row]:
    for shape in SHAPES:
        yield from _entry(np.random.default_rng(0).random(shape).astype(np.float16), folder)


def _entry(array: np.ndarray, folder: Path) -> Iterator[Row]:
    cache, features, source = Cache(folder), FeatureSet("any", Recipe("any", 1, {})), Source(str(array.shape))

    def write() -> None:
        writer = cache.writer(features.recipe, source)
        writer.append({"features": array, "times": np.zeros((len(array), 2))})
        writer.commit()

    def save() -> None:
        with (folder / "plain.npy").open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())

    size, (ours, theirs) = f"{array.nbytes / 1e6:.2g} MB", _in_turn(write, save)
    yield Row(f"writing an entry of {size}", ours, None, "`np.save` and a sync", theirs)
    ours, theirs = _in_turn(lambda: cache.read(features, source), lambda: np.load(folder / "plain.npy"))
    yield Row(
        f"reading it ({ours / (1e-3 + 1.5 * theirs):.0%} of 1 ms + 1.5 `np.load`)", ours, None, "`np.load`", theirs
    )


def _in_turn(*works: Callable[[], object]) -> Iterator[float]:
    return map(statistics.median, zip(*([seconds(work) for work in works] for _ in range(21)), strict=True))
