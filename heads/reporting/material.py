"""What a report can draw on besides the run's own files. Any of it may be absent."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cache.view import CacheView
from data_manifests import InputError, Row
from heads.data.examples import Example
from heads.results.outcomes import Outcome
from heads.runs.explanation import Explanation, explain
from heads.runs.model import Model
from pipeline.pictures.charts import as_svg
from pipeline.sampling import middles
from pipeline.video.reading import frames_at, opened

THUMBNAILS = 3
THUMBNAIL_SIDE = 280
LARGE_SIDE = 640
NO_VIDEOS = "Frames are left out, because the videos are not at hand. Run `heads report` where they are."
NO_FEATURES = "Pictures of what the model sees are left out, because its features are not at hand."


@dataclass
class ReportMaterial:
    view: CacheView | None
    model: Model | None = None
    examples: Sequence[Example] = ()
    has_learnt: bool = False  # whether the model's attention is worth drawing
    left_out: dict[str, None] = field(default_factory=dict)  # what was, and why: each sentence once

    def row_of(self, outcome: Outcome) -> Row | None:
        """None unless the manifest's row still has the footage that was tested."""
        if not self.view or outcome.id not in self._rows:
            return None
        source = self.view.sources.known.get(outcome.id)
        return replace(self._rows[outcome.id], split=None) if outcome.content == (source and source.key) else None

    def explanation(self, outcome: Outcome) -> Explanation:
        row = self.row_of(outcome)
        video = self._videos.get(outcome.id)
        if self.view and self.model and row and video:
            return explain(self.model, self.view, row, video, self.has_learnt)
        if not outcome.run:  # of several runs, each one's own report has these
            self.left_out[NO_FEATURES] = None
        return Explanation()

    def frames(
        self, outcome: Outcome, seconds: Sequence[float] | np.ndarray, side: int, later: int = 0
    ) -> np.ndarray | None:
        if not (self.view and (row := self._at_hand(outcome))):
            return None
        try:
            return frames_at(self.view, row, seconds, side, later)
        except InputError as error:
            self.left_out[f"Frames are left out of {error}."] = None
            return None

    def thumbnails(self, outcome: Outcome) -> list[str]:
        if not (self.view and (row := self._at_hand(outcome))):
            return []
        try:
            with opened(self.view, row) as (video, part):
                seconds = video.edges[part.numbers[middles(len(part.numbers), THUMBNAILS)]]
        except InputError:
            seconds = np.array([row.start])  # the next line says why
        frames = self.frames(outcome, seconds, THUMBNAIL_SIDE)
        return [] if frames is None else list(map(jpeg_uri, frames))

    def _at_hand(self, outcome: Outcome) -> Row | None:
        if (row := self.row_of(outcome)) and self.view and row.id in self.view.sources.stamps:
            return row
        self.left_out[NO_VIDEOS] = None
        return None

    @cached_property
    def _rows(self) -> dict[str, Row]:
        return {row.id: row for row in self.view.manifest.rows} if self.view else {}

    @cached_property
    def _videos(self) -> dict[str, list[Example]]:
        videos: dict[str, list[Example]] = {}
        for example in self.examples:
            videos.setdefault(example.id, []).append(example)
        return videos


def jpeg_uri(pixels: np.ndarray) -> str:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def svg_uri(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(as_svg(figure)).decode()}"
