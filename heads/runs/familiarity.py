"""Whether footage is like any that a model learnt from. Outside that, its confidence means nothing.

A video is unfamiliar if its features lie further from the nearest training video than training videos do from those
of other units, by a margin; or if nothing changes in it, as in a blank screen, while training videos do change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from heads.data.examples import Example
from heads.models.base import Standardise
from heads.models.linear import blocks_of, spread_over_steps
from pipeline.sampling import middles

SPREAD_REFERENCES, UNUSUAL_REFERENCES, MOST_CANDIDATES = 800, 200, 8000  # training vectors
FEWEST_VECTORS = 8  # fewer say nothing of what is usual
MARGIN = 2.5  # the limit is this many times as far beyond the median distance as an unusual one is
UNUSUAL_VIDEO, UNUSUAL_ROW = 0.95, 0.99  # quantiles; a segmenter's rare events are among its unusual rows
LEAST_LIMIT = 1.2  # times the median distance
FEW_UNITS = 4
SHARE_OF_ANY_TWO = 0.75  # of the mean distance between training videos: what lies nearer than that is among them
ROUNDING = 1e-3
STILL_SHARE, STILLEST = 0.2, 0.02  # still is this share of the change at this quantile of training
NO_CHANGE = 1e-3
SMOOTHED_ROWS = 5
CHUNK = 4096


@dataclass(frozen=True)
class Familiarity:
    references: np.ndarray  # (n, width) training vectors; none if too few are known
    spread: np.ndarray  # (width,) of each feature
    limits: np.ndarray  # (2,) on the distance to the nearest reference: by direction, and in units of the spread
    least_change: np.ndarray  # (1,)

    @classmethod
    def of(cls, train: Sequence[Example], by_step: bool) -> "Familiarity":
        changes = np.concatenate([_changes(each, by_step) for each in train])
        changes = changes[~np.isnan(changes)]
        least_change = np.array([STILL_SHARE * np.quantile(changes, STILLEST) if len(changes) else 0.0])
        vectors, blocks = _candidates(train, by_step)
        if len(vectors) < FEWEST_VECTORS or len(set(blocks)) < 2:
            return cls(vectors[:0], np.ones(vectors.shape[1]), np.zeros(2), least_change)
        standardise = Standardise(vectors.shape[1])
        standardise.fit([vectors])
        spread = standardise.spread.numpy()

        chosen = np.unique(middles(len(vectors), SPREAD_REFERENCES))
        distances = _distances(vectors, vectors[chosen], spread)[1].min(axis=1)
        chosen = np.union1d(chosen, np.argsort(-distances)[:UNUSUAL_REFERENCES])  # such as those of a rare class
        is_related = blocks[:, None] == blocks[chosen]
        distances = _distances(vectors, vectors[chosen], spread)
        left_out = np.where(is_related, np.inf, distances).min(axis=2)
        usual, unusual = np.quantile(left_out, [0.5, UNUSUAL_ROW if by_step else UNUSUAL_VIDEO], axis=1)
        allowance = FEW_UNITS / len(
            {each.unit or each.id for each in train}
        )  # few units show less than their whole variety
        limits = np.maximum(usual + MARGIN * (1 + allowance) * (unusual - usual), (LEAST_LIMIT + allowance) * usual)
        limits = np.maximum(limits, SHARE_OF_ANY_TWO * distances.mean(axis=(1, 2))) + ROUNDING
        return cls(vectors[chosen], spread, limits, least_change)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Familiarity":
        """Without any, only a still picture is unfamiliar."""
        if not arrays:
            return cls(np.zeros((0, 0)), np.zeros(0), np.zeros(2), np.array([NO_CHANGE]))
        return cls(arrays["references"], arrays["spread"], arrays["limits"], arrays["least_change"])

    def unfamiliar(self, examples: Sequence[Example], by_step: bool) -> list[np.ndarray]:
        """For each example, a flag for each of its rows, or one for the whole."""
        if by_step:
            are_far = [self._are_far(each.inputs["rows"]) for each in examples]
        else:
            are_far = list(self._are_far(np.stack([each.inputs["mean"] for each in examples]))[:, None])
        are_still = [_changes(each, by_step) < self.least_change[0] for each in examples]
        return [_smoothed(far | still) for far, still in zip(are_far, are_still, strict=True)]

    def _are_far(self, vectors: np.ndarray) -> np.ndarray:
        flags = np.zeros(len(vectors), bool)
        if len(self.references):
            for first in range(0, len(vectors), CHUNK):
                nearest = _distances(vectors[first : first + CHUNK], self.references, self.spread).min(axis=2)
                flags[first : first + CHUNK] = (nearest > self.limits[:, None]).any(axis=0)
        return flags


def _changes(example: Example, by_step: bool) -> np.ndarray:
    """For the whole video, or from each row to the next, as a share of the features' size. NaN if it has one row."""
    if example.change is None:
        return np.array([np.nan])
    if not by_step:
        return np.array([example.change])
    rows = example.inputs["rows"].astype(np.float32)
    steps = np.linalg.norm(np.diff(rows, axis=0), axis=1) / np.linalg.norm(rows[1:], axis=1).clip(min=1e-30)
    return np.append(steps, steps[-1])


def _candidates(train: Sequence[Example], by_step: bool) -> tuple[np.ndarray, np.ndarray]:
    """Evenly chosen vectors, and a number for each that it shares with those related to it."""
    if by_step:
        step = -(-sum(len(each.inputs["rows"]) for each in train) // MOST_CANDIDATES)
        rows = [each.inputs["rows"][::step] for each in train]
        return np.concatenate(rows, dtype=np.float32), spread_over_steps(blocks_of(train), list(map(len, rows)))
    videos = list({each.id: each for each in train}.values())
    videos = [videos[place] for place in np.unique(middles(len(videos), MOST_CANDIDATES))]
    return np.stack([each.inputs["mean"] for each in videos], dtype=np.float32), blocks_of(videos)


def _distances(vectors: np.ndarray, references: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """(2, vectors, references): between their directions, and between them in units of each feature's spread."""
    vectors = vectors.astype(np.float32)
    return np.stack(
        [_between(_directions(vectors), _directions(references)), _between(vectors / spread, references / spread)]
    )


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)


def _between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    centre = b.mean(axis=0)  # taken off for the precision of float32
    a = a - centre
    b = b - centre
    squares = a @ (-2 * b).T
    squares += np.vecdot(a, a)[:, None]
    squares += np.vecdot(b, b)
    return np.sqrt(squares.clip(min=0))


def _smoothed(flags: np.ndarray) -> np.ndarray:
    """A single odd row must not cut a segment in two."""
    if len(flags) == 1:
        return flags
    around = np.lib.stride_tricks.sliding_window_view(np.pad(flags, SMOOTHED_ROWS // 2, "edge"), SMOOTHED_ROWS)
    return around.mean(axis=1) > 0.5
