"""A linear detector of vertices in each patch on its own: a head, and the baseline of every formation run."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from cache.arrays import Arrays
from heads.data.examples import Batch, Example
from heads.data.joining import Entries
from heads.data.roles import PATCHES, Needs
from heads.models.base import Head, Training
from heads.models.linear import LinearFit, blocks_of, spread_over_steps
from heads.tasks.polygons import PolygonsTask
from pipeline.sampling import middles

FITTED_FRAMES, EMPTY_PATCHES = 200, 48  # a sample of frames, and of each one's patches without a vertex


class PerPatch(Head):
    task_type = PolygonsTask
    prediction_batch = 4

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.linear = LinearFit(widths["mean"], 3)

    @classmethod
    def needs(cls, settings: Training) -> Needs:
        return Needs({"backbone": PATCHES})

    @classmethod
    def hold(cls, settings: Training, entries: Entries) -> Arrays:
        """The patches themselves are streamed."""
        return {"mean": entries["backbone"]["patches"][:, ::8, ::8].mean(axis=(0, 1, 2), dtype=np.float32)}

    def prepare(self, train: Sequence[Example]) -> None:
        patches, targets = zip(*sampled_patches(train), strict=True)
        blocks = spread_over_steps(blocks_of(_sampled_frames(train)), list(map(len, patches)))
        self.linear.fit(np.concatenate(patches), np.concatenate(targets), blocks)

    def predict(self, batch: Batch) -> Tensor:
        return self.linear(batch["patches"].flatten(1, 2).float())


def sampled_patches(train: Sequence[Example]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For some frames, the features and targets of every patch with a vertex and of some without."""
    rng = np.random.default_rng(0)
    for example in _sampled_frames(train):
        assert example.stream
        target = np.asarray(example.target)
        chosen = np.union1d(np.flatnonzero(target[:, 0]), rng.choice(len(target), EMPTY_PATCHES, replace=False))
        yield example.stream(None)["patches"].reshape(len(target), -1)[chosen].astype(np.float32), target[chosen]


def _sampled_frames(train: Sequence[Example]) -> list[Example]:
    return [train[index] for index in np.unique(middles(len(train), FITTED_FRAMES))]
