"""An extractor of your own: each clip's mean colour and amount of change, on a coarse grid.

pipe extract grid --set grid.cells=4 --plugin own_extractor.py
"""

from dataclasses import dataclass

import numpy as np

from data_manifests.options import option
from pipeline.extractors import EXTRACTORS
from pipeline.extractors.base import Arrays, Batch, Compute
from pipeline.extractors.clips import ClipExtractor
from pipeline.video.base import Size, View


@dataclass(frozen=True)
class Grid(ClipExtractor):
    kind = "grid"

    cells: int = option(3, "Cells along each side.", least=1, most=32)

    def frame_view(self, size: Size) -> View:
        return View((self.cells, self.cells))

    def load(self, device: object) -> Compute:
        def compute(batch: Batch) -> Arrays:
            pixels = batch.frames.reshape(*batch.frames.shape[:2], -1).astype(np.float32)  # (clips, frames, values)
            return {"features": np.hstack([pixels.mean(axis=1), abs(np.diff(pixels, axis=1)).mean(axis=1)])}

        return compute


EXTRACTORS["grid"] = Grid
