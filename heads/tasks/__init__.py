"""A task owns its target, its metrics and how they are told. It is made from the training rows.

Its class methods work from a run's saved outcomes alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cache.entry import Arrays
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Manifest, Row
from data_manifests.errors import bullet_list
from heads.data.examples import Example, by_video
from heads.data.partition import UsedRow
from heads.results.intervals import MIN_VIDEOS_FOR_INTERVAL, Figure, Metrics, Resampling
from heads.results.outcomes import Answer, Outcome, of_baseline, of_split
from heads.results.wording import Table, is_clear, shown

Predictions = Sequence[np.ndarray]  # one for each example
FEW_TEST_VIDEOS, FEW_GROUPS = 30, 5


@dataclass(frozen=True)
class Loaded:
    """A row's backbone entry, and where it came from."""

    view: CacheView
    row: Row
    features: FeatureSet
    arrays: Arrays


class Task:
    column: ClassVar[str]  # of the manifest
    baseline: ClassVar[str]  # the head that every run is compared with
    figures: ClassVar[Mapping[str, Figure]]
    main_figure: ClassVar[str]
    blind_guess: ClassVar[tuple[str, str, Figure] | None] = None  # what it is, which figure it has, and that figure
    needs_clock: ClassVar[bool] = False
    prediction_columns: ClassVar[tuple[str, ...]] = ("truth", "prediction")

    def __init__(self, train: Sequence[UsedRow], settings: Any) -> None:
        """Refuses a training set that nothing can be learnt from."""

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> Any:
        return getattr(row, cls.column)

    @classmethod
    def truths_of(cls, manifest: Manifest, rows: Sequence[Row]) -> dict[str, Any]:
        """By id. One error lists the problems of all their files."""
        truths, problems = {}, dict[str, None]()
        for row in rows:
            try:
                truths[row.id] = cls.truth_of(manifest, row)
            except InputError as error:
                problems[str(error)] = None
        if problems:
            raise InputError(bullet_list(list(problems), limit=100).strip())
        return truths

    @classmethod
    def remembered(cls, truth: Any) -> Any:
        """What a run keeps of a row's truth, as JSON: enough to make the task again."""
        return truth

    def widths(self) -> dict[str, int]:
        return {}

    def described(self) -> dict[str, Any]:
        """For settings.json."""
        return {}

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        """A row's examples, from one that lacks only its target. In prediction its truth is None."""
        raise NotImplementedError

    def warn(self, examples: Sequence[Example]) -> None:
        """Of targets that will distort the results."""

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        """From one video's examples."""
        raise NotImplementedError

    def tally(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        """All that the figures need of one video."""
        raise NotImplementedError

    def shown_truth(self, video: Sequence[Example]) -> Any:
        """As JSON, in the form of the answer."""
        return video[0].truth

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        raise NotImplementedError

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        """What the choice of epoch minimises."""
        raise NotImplementedError

    def tallies(self, examples: Sequence[Example], predictions: Predictions) -> np.ndarray:
        return np.array([self.tally(*video) for video in by_video(examples, predictions)], float)

    def outcomes(self, examples: Sequence[Example], head: Predictions, baseline: Predictions) -> list[Outcome]:
        videos = zip(by_video(examples, head), by_video(examples, baseline), strict=True)
        return [
            Outcome(
                video[0].id,
                video[0].split,
                self.shown_truth(video),
                self.answer(video, said),
                self.tally(video, said),
                self.answer(video, linear),
                self.tally(video, linear),
                video[0].group,
                video[0].category,
            )
            for (video, said), (_, linear) in videos
        ]

    @classmethod
    def figures_of(cls, outcomes: Sequence[Outcome]) -> Mapping[str, Figure]:
        """Those that apply."""
        return cls.figures

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        """What a split's metrics hold besides its figures."""
        return {}

    @classmethod
    def metrics(cls, outcomes: Sequence[Outcome]) -> Metrics:
        """As in metrics.json."""
        metrics = {}
        for split in ("test", "val"):
            if members := of_split(outcomes, split):
                metrics[split] = cls._measured(members, Resampling(members))
        if test := of_split(outcomes, "test"):
            resampling, name = Resampling(test), cls.main_figure
            metrics["test"] |= resampling.difference(f"{name}_gain", cls.figures[name], test, of_baseline(test))
            if cls.blind_guess:
                key = cls._blind_key()
                metrics["test"][key] = resampling.measure(key, cls.blind_guess[2], test)[key]
            metrics["baseline"] = cls._measured(of_baseline(test), resampling)
        return metrics

    @classmethod
    def tables(cls, head: str, metrics: Metrics) -> list[Table]:
        """The first is the table of results. None if there is neither val nor test."""
        lines = [(head, "val", metrics.get("val")), (head, "test", test := metrics.get("test"))]
        lines.append(("linear baseline", "test", metrics.get("baseline")))
        if test and cls.blind_guess:
            what, name, _ = cls.blind_guess
            lines.append((what, "test", {"videos": test["videos"], name: test[cls._blind_key()]}))
        figures = {name: figure for name, figure in cls.figures.items() if name in (test or metrics.get("val") or {})}
        table = [
            [what, split, str(each["videos"]), *(shown(each, name, figure.digits) for name, figure in figures.items())]
            for what, split, each in lines
            if each
        ]
        titles = [figure.title for figure in figures.values()]
        return [[["", "split", "videos", f"{titles[0]} [95% interval]", *titles[1:]], *table]] if table else []

    @classmethod
    def remarks(cls, settings: Mapping[str, Any], test: Metrics) -> list[str]:
        return []

    @classmethod
    def verdict(cls, settings: Mapping[str, Any], metrics: Metrics) -> list[str]:
        """`settings` are the run's. The first line says whether the head beats the baseline."""
        head, test = settings["head"], metrics.get("test")
        if not test:
            return ["There is no test split, so nothing here measures the model on unseen videos."]
        if test["videos"] < MIN_VIDEOS_FOR_INTERVAL:
            return [f"The test split is too small to judge by: it needs at least {MIN_VIDEOS_FOR_INTERVAL} videos."]
        figure, gain = cls.figures[cls.main_figure], f"{cls.main_figure}_gain"
        difference = f"{figure.title.removesuffix(' %')} difference {shown(test, gain, figure.digits)}"
        if head == cls.baseline:
            lines = [f"{head} is the linear baseline that other heads are compared with."]
        elif test[gain] is None or test[gain] <= 0:
            lines = [f"{head} does not beat the linear baseline: {difference}."]
        elif not is_clear(test, gain):
            lines = [f"{head} does not clearly beat the linear baseline: {difference} is within noise."]
        else:
            lines = [f"{head} beats the linear baseline: {difference}."]
        lines += cls.remarks(settings, test)
        if test["groups"] == 1:
            lines.append("The test videos are all of one group, so the intervals say nothing of other groups.")
        elif test["groups"] < FEW_GROUPS:
            lines.append(f"The test videos are of only {test['groups']} groups, which makes the intervals wide.")
        elif test["videos"] < FEW_TEST_VIDEOS:
            lines.append(f"With {test['videos']} test videos, go by the intervals more than by the figures.")
        return lines

    @classmethod
    def _measured(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        metrics: Metrics = {"videos": resampling.videos, "groups": resampling.groups}
        for name, figure in cls.figures_of(outcomes).items():
            metrics |= resampling.measure(name, figure, outcomes)
        return metrics | cls.details(outcomes, resampling)

    @classmethod
    def _blind_key(cls) -> str:
        assert cls.blind_guess
        return f"{cls.blind_guess[1]}_of_{cls.blind_guess[0].replace(' ', '_')}"
