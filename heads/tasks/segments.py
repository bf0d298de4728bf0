"""When does each action happen? Accuracy over time, edit score and F1 at three overlaps, in percent."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_manifests import InputError, Manifest, Row
from data_manifests.annotations import segments_of
from data_manifests.options import Options, option
from data_manifests.segments import BACKGROUND, POINT_REACH, ROUNDING_SECONDS, Segment, labels_at, widened
from heads.data.examples import Example
from heads.data.loading import LoadedRow
from heads.data.used_rows import UsedRow
from heads.results.intervals import Metrics, Resampling, unweighted
from heads.results.outcomes import Answer, Outcome
from heads.results.wording import TextTable
from heads.tasks import Predictions, Task
from heads.tasks.classes import Classes, listed
from heads.tasks.event_counts import event_details, remark_on_events
from heads.tasks.events import EventRule, Steps, best_rule
from heads.tasks.segment_metrics import EVENT_METRICS, METRICS, events_among, runs_of, segment_statistics
from pipeline.extractors import EXTRACTORS
from pipeline.extractors.clips import ClipExtractor
from pipeline.sampling import LATE_END_ALLOWED, edges_between
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
DENSE_ENOUGH_F1 = 95
ROWS_IN_A_SHORT_SEGMENT = 3
RARE_EVENTS = 0.5  # take less than this share of the time


@dataclass(frozen=True)
class SegmentSettings(Options):
    background: str = option("", "Labels, with commas between, that count as background besides `background`.")


class SegmentsTask(Task):
    column = "segments"
    baseline = "per-row"
    metrics = METRICS | EVENT_METRICS
    main_metric = "f1_50"
    error_name = "shortfall in accuracy, edit and F1@50"
    needs_clock = True
    answers_each_step = True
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
        self.blank = self.classes.number(BACKGROUND) or 0  # the class of what is no action

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> list[Segment]:
        segments = segments_of(manifest, row)
        end = row.end or np.inf
        inside = [each for each in segments if (each.end > row.start or each.start == row.start) and each.start < end]
        return [Segment(max(each.start, row.start), min(each.end, end), each.label) for each in inside]

    @classmethod
    def remembered(cls, truth: list[Segment]) -> list[str]:
        return sorted({segment.label for segment in truth})

    def widths(self) -> dict[str, int]:
        return {"classes": len(self.classes)}

    def described(self) -> dict[str, Any]:
        return {"labels": self.classes.names, "background": self._background_names}

    def examples(self, plain: Example, loaded: LoadedRow) -> list[Example]:
        """Each row takes the label at its centre. A label that training never saw gets a negative number."""
        times = loaded.arrays["times"]
        segments = plain.truth or []
        centres = times.mean(axis=1)
        reach = max(POINT_REACH, np.diff(centres).max(initial=0) / 2)  # so that every point in time has a row
        if segments and _ends_together(segments, times, loaded):
            centres = centres.clip(max=segments[-1].end - 1e-9)
        names, places = np.unique(labels_at(widened(segments, reach), centres), return_inverse=True)
        numbers = [self.classes.number(name) for name in names]
        target = np.array([-1 - place if known is None else known for place, known in enumerate(numbers)])[places]
        return [replace(plain, target=target)]

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        assert example.times is not None
        edges = edges_between(example.times)
        return [
            [float(edges[first]), float(edges[stop]), self.classes.names[int(label)]]
            for first, stop, label in runs_of(prediction)
        ]

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        return {"segments": [Segment(*cells)._asdict() for cells in self.prediction_rows(video[0], predictions[0])]}

    def shown_truth(self, video: Sequence[Example]) -> list[dict[str, Any]]:
        return [each._replace(label=self.classes.spelling(each.label))._asdict() for each in video[0].truth]

    def statistics(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        """Against the segments themselves, of which the rows' targets may show only some."""
        answer = [Segment(*cells) for cells in self.prediction_rows(video[0], predictions[0])]
        return segment_statistics(video[0].truth, answer, self._background_names)

    def steps(self, example: Example, said: np.ndarray) -> Steps:
        """`said` has each row's probabilities, or only its class."""
        assert example.times is not None
        probabilities = said if said.ndim == 2 else np.eye(len(self.classes))[said.astype(int)]
        return Steps(probabilities, edges_between(example.times), self.classes.names, self.background)

    def true_events(self, example: Example) -> list[Segment]:
        return events_among(example.truth, self._background_names)

    def rule_for(self, train: Sequence[Example], held_out: Sequence[tuple[Example, np.ndarray]]) -> EventRule:
        """Where actions fill most of the time, each row simply takes its likeliest class."""
        targets = np.concatenate([np.asarray(each.target) for each in train])
        if np.isin(targets, self.background, invert=True).mean() >= RARE_EVENTS:
            return EventRule()
        lengths = [event.end - event.start for each in train for event in widened(self.true_events(each))]
        return best_rule([(self.steps(each, said), self.true_events(each)) for each, said in held_out], lengths)

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        resampled: Metrics = {}
        for name, metric in EVENT_METRICS.items():
            resampled |= resampling.measure(name, metric, outcomes)
        return event_details(outcomes, resampled)

    @classmethod
    def tables(cls, head: str, metrics: Metrics) -> list[TextTable]:
        """The events get a table of their own."""
        if not (tables := super().tables(head, metrics)):
            return []
        first = -len(EVENT_METRICS)
        return [[line[:first] for line in tables[0]], [line[:2] + line[first:] for line in tables[0]]]

    @classmethod
    def remarks(cls, test: Metrics) -> list[str]:
        return [remark_on_events(test)]

    def withheld(self, prediction: np.ndarray, is_unfamiliar: np.ndarray) -> np.ndarray:
        return np.where(is_unfamiliar, self.blank, prediction)

    def limits(self, train: Sequence[Example], loaded: LoadedRow) -> list[str]:
        """The best that a head can do is to give each row its target."""
        targets = [np.asarray(each.target) for each in train]
        best = unweighted(METRICS["f1_50"].compute, self.statistics_by_video(train, targets))
        if best >= DENSE_ENOUGH_F1:
            return []
        actions = [
            each
            for example in train
            for each in widened(example.truth)
            if self.classes.spelling(each.label) not in self._background_names
        ]
        short = float(np.percentile([each.end - each.start for each in actions], 5)) if actions else 1.0
        problem = (
            f"{loaded.features.name} has too few rows for segments as short as {short:.2g} s: "
            f"with every row right, F1@50 would be {best:.0f}. {_how_to_get_denser(loaded, short)}"
        )
        if all(np.isin(target, self.background).all() for target in targets):
            raise InputError(problem)
        return [problem]

    @property
    def _background_names(self) -> list[str]:
        return [self.classes.names[each] for each in self.background]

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
        statistics = self.statistics_by_video(examples, predictions)
        return float(
            100 - np.mean([unweighted(METRICS[name].compute, statistics) for name in ("accuracy", "edit", "f1_50")])
        )


def _how_to_get_denser(loaded: LoadedRow, short_seconds: float) -> str:
    features, rate = loaded.features, ROWS_IN_A_SHORT_SEGMENT / short_seconds  # rows a second
    maker = restore_stage(features).extractor if features.recipe.extractor in EXTRACTORS else None
    if not isinstance(maker, ClipExtractor):
        return f"Use features with at least {rate:.2g} rows a second."
    fps = max(maker.fps, math.ceil(rate))
    denser = replace(maker, clips=None, stretch=False, centered=True, fps=fps, hop=min(10, int(fps / rate)))
    name = f"{features.name[:58]}-dense"
    return f"Make denser ones, and train with --backbone {name}:\n  {loaded.view.command(denser.command(name))}"


def _ends_together(segments: list[Segment], times: np.ndarray, loaded: LoadedRow) -> bool:
    """Whether labels and rows end within a row of each other. A larger difference is an error, or a background tail."""
    step = float(np.median(np.diff(times[:, 0]))) if len(times) > 1 else float(np.ptp(times))
    imported = loaded.features.imported
    excess = segments[-1].end - times[-1, 1]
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
