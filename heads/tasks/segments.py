"""When does each action happen? Accuracy over rows, edit score and F1 at three overlaps, in percent."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_manifests import InputError, Manifest, Row
from data_manifests.options import Options, option
from data_manifests.segments import BACKGROUND, ROUNDING_SECONDS, Segment, labels_at, read_segments
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.results.intervals import Metrics, unweighted
from heads.results.outcomes import Answer
from heads.tasks import Loaded, Predictions, Task
from heads.tasks.classes import Classes, listed
from heads.tasks.segment_metrics import FIGURES, runs_of, tally
from pipeline.sampling import LATE_END_ALLOWED

log = logging.getLogger("groupact")


@dataclass(frozen=True)
class SegmentSettings(Options):
    background: str = option("", "Labels, with commas between, that count as background besides `background`.")


class SegmentsTask(Task):
    column = "segments"
    baseline = "per-row"
    figures = FIGURES
    main_figure = "f1_50"
    needs_clock = True
    prediction_columns = ("start", "end", "prediction")

    def __init__(self, train: Sequence[UsedRow], settings: SegmentSettings) -> None:
        # Background is always a class, since any stretch between segments is one.
        self.classes = Classes([*(label for row in train for label in row.target), BACKGROUND])
        if len(self.classes) < 2:
            raise InputError("The train split has no segments but background, so there is nothing to learn.")
        named = [BACKGROUND, *filter(None, map(str.strip, settings.background.split(",")))]
        if unknown := [name for name in named if self.classes.number(name) is None]:
            raise InputError(
                f"--background {unknown[0]}: training has no such label. It has {listed(self.classes.names)}."
            )
        self.background = sorted({self.classes.number(name) or 0 for name in named})

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> list[Segment]:
        segments, end = read_segments(manifest.file(str(row.segments))), row.end or np.inf
        inside = [each for each in segments if each.end > row.start and each.start < end]
        return [Segment(max(each.start, row.start), min(each.end, end), each.label) for each in inside]

    @classmethod
    def remembered(cls, truth: list[Segment]) -> list[str]:
        return sorted({segment.label for segment in truth})

    def widths(self) -> dict[str, int]:
        return {"classes": len(self.classes)}

    def described(self) -> dict[str, Any]:
        return {"labels": self.classes.names, "background": [self.classes.names[each] for each in self.background]}

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        """Each row takes the label at its centre. A label that training never saw gets a negative number."""
        times, segments = loaded.arrays["times"], plain.truth or []
        centres = times.mean(axis=1)
        if segments and _ends_together(segments, times, loaded):
            centres = centres.clip(max=segments[-1].end - 1e-9)
        names, places = np.unique(labels_at(segments, centres), return_inverse=True)
        numbers = [self.classes.number(name) for name in names]
        target = np.array([-1 - place if known is None else known for place, known in enumerate(numbers)])[places]
        return [replace(plain, target=target)]

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        assert example.times is not None
        centres = example.times.mean(axis=1)
        edges = np.concatenate([example.times[0, :1], (centres[1:] + centres[:-1]) / 2, example.times[-1, 1:]]).round(6)
        return [
            [float(edges[first]), float(edges[stop]), self.classes.names[int(label)]]
            for first, stop, label in runs_of(prediction)
        ]

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        return {"segments": [Segment(*cells)._asdict() for cells in self.prediction_rows(video[0], predictions[0])]}

    def shown_truth(self, video: Sequence[Example]) -> list[dict[str, Any]]:
        return [each._replace(label=self.classes.spelling(each.label))._asdict() for each in video[0].truth]

    def tally(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        return tally(np.asarray(video[0].target), predictions[0].astype(int), self.background).tolist()

    def warn(self, examples: Sequence[Example]) -> None:
        if unseen := [
            each.label
            for example in examples
            for each in example.truth or []
            if self.classes.number(each.label) is None
        ]:
            log.warning(
                f"Training has no segment labelled {listed(unseen)}. Those in val or test will count as missed."
            )

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        tallies = self.tallies(examples, predictions)
        return float(
            100 - np.mean([unweighted(FIGURES[name].compute, tallies) for name in ("accuracy", "edit", "f1_50")])
        )

    @classmethod
    def verdict(cls, settings: Mapping[str, Any], metrics: Metrics) -> list[str]:
        left_out = f"Edit and F1 leave out {listed(settings['background'])}; --background names others."
        return [*super().verdict(settings, metrics), left_out]


def _ends_together(segments: list[Segment], times: np.ndarray, loaded: Loaded) -> bool:
    """Whether labels and rows end within a row of each other. A larger difference is an error, or a background tail."""
    step = float(np.median(np.diff(times[:, 0]))) if len(times) > 1 else float(np.ptp(times))
    imported, excess = loaded.features.imported, segments[-1].end - times[-1, 1]
    # An import's clock is only the user's word, and labels without any gap were surely meant to reach its end.
    gapless = sum(each.end - each.start for each in segments) > segments[-1].end - times[0, 0] - step / 2
    late = excess > (step if imported else max(step, LATE_END_ALLOWED)) + ROUNDING_SECONDS
    if late or (imported and gapless and -excess > step + ROUNDING_SECONDS):
        remedy = "Check the --fps of `pipe import`" if imported else "Check that the times are seconds of this video"
        raise InputError(
            f"row {loaded.row.number} ({loaded.row.id}): the lengths of features and labels differ by more than a row. "
            f"{loaded.features.name} has {len(times):,} rows and ends at {times[-1, 1]:g} s, but {loaded.row.segments} "
            f"ends at {segments[-1].end:g} s. {remedy}{'' if late else ', or end with a background segment'}."
        )
    return abs(excess) <= step + ROUNDING_SECONDS and gapless
