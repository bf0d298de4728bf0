"""Inputs too large to hold: a few frames of each clip are read afresh for every batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cache.arrays import Arrays
from pipeline.sampling import middles

DEFAULT_FRAMES = 9  # half of those cached by default: as accurate, in half the time
SAME_FRAME_SECONDS = 1e-6

Reader = Callable[[np.ndarray], np.ndarray]  # from the backbone's row numbers to those frames' data
Stream = Callable[[np.random.Generator | None], Arrays]  # given a generator in training


@dataclass(frozen=True)
class FrameDraw:
    frames: int
    sampling: Literal["segments", "random"]
    from_video: bool = False  # pixels in place of maps

    def pick(self, rows: int, rng: np.random.Generator | None) -> np.ndarray:
        """Ascending row numbers. Without `rng`, the middle of each segment. Short clips repeat rows."""
        if rng is None or rows <= self.frames:
            return middles(rows, self.frames)
        if self.sampling == "random":
            return np.sort(rng.choice(rows, self.frames, replace=False))
        edges = np.arange(self.frames + 1) * rows // self.frames
        return rng.integers(edges[:-1], edges[1:])


@dataclass(frozen=True)
class FrameStream:
    steps: int  # of the backbone
    draw: FrameDraw
    frames: Reader
    for_training: Mapping[str, Reader]  # other inputs, by role

    def __call__(self, rng: np.random.Generator | None) -> Arrays:
        """`frames`, as (T, channels, h, w) maps or (T, height, width, RGB) pixels, and with `rng` the others too."""
        picked = self.draw.pick(self.steps, rng)
        arrays = {"frames": self.frames(picked)}
        if rng:
            arrays |= {role: read(picked) for role, read in self.for_training.items()}
        return arrays


def same_frames(times: np.ndarray, other_times: np.ndarray) -> np.ndarray | None:
    """For each row, the other input's row that is the same frame. None unless all have one."""
    starts = times[:, 0]
    others = other_times[:, 0]
    rows = np.searchsorted(others, starts - SAME_FRAME_SECONDS).clip(max=len(others) - 1)
    return rows if np.allclose(others[rows], starts, rtol=0, atol=SAME_FRAME_SECONDS) else None
