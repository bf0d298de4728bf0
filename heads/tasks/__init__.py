"""A task owns its target, its metrics and how they are told. It is made from the training rows.

Its class methods work from a run's saved outcomes alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from data_manifests import InputError, Manifest, Row
from data_manifests.errors import bullet_list
from heads.data.examples import Example, by_video
from heads.data.loading import LoadedRow
from heads.data.used_rows import UsedRow
from heads.results.intervals import Metric, Metrics, Resampling
from heads.results.outcomes import Answer, Outcome, of_baseline, of_split, of_start
from heads.results.wording import TextTable, name_of_test, shown

Predictions = Sequence[np.ndarray]  # one for each example


class Task:
    column: ClassVar[str]  # of the manifest
    baseline: ClassVar[str]  # the head that every run is compared with
    metrics: ClassVar[Mapping[str, Metric]]
    main_metric: ClassVar[str]
    error_name: ClassVar[str] = "error"  # what `error` measures
    blind_guess: ClassVar[tuple[str, str, Metric] | None] = None  # what it is, which metric it has, and that metric
    needs_clock: ClassVar[bool] = False
    answers_each_step: ClassVar[bool] = False  # of a video's features; else the video has one answer
    prediction_columns: ClassVar[tuple[str, ...]] = ("truth", "prediction")

    def __init__(self, train: Sequence[UsedRow], settings: Any) -> None:
        """Refuses a training set that nothing can be learnt from."""

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> Any:
        return getattr(row, cls.column)

    @classmethod
    def truths_of(cls, manifest: Manifest, rows: Sequence[Row]) -> dict[str, Any]:
        """By id. One error lists the problems of all their files."""
        truths = {}
        problems = dict[str, None]()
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

    @classmethod
    def refuse_contradictions(cls, repeats: Sequence[tuple[Row, Row]]) -> None:
        """Each pair of rows shows the same footage."""

    @classmethod
    def warn_of_repeats(cls, repeats: Sequence[tuple[Row, Row]]) -> None:
        """Likewise, where different targets may be meant."""

    @classmethod
    def refuse_outliers(cls, rows: Sequence[Row]) -> None:
        """Targets that look like slips of the keyboard, and would ruin the model or its metrics."""

    def widths(self) -> dict[str, int]:
        return {}

    def described(self) -> dict[str, Any]:
        """For settings.json."""
        return {}

    def examples(self, plain: Example, loaded: LoadedRow) -> list[Example]:
        """A row's examples, from one that lacks only its target. In prediction its truth is None."""
        raise NotImplementedError

    def warn(self, examples: Sequence[Example]) -> None:
        """Of targets that will distort the results."""

    def limits(self, train: Sequence[Example], loaded: LoadedRow) -> list[str]:
        """What keeps any head from a good result with these features, in sentences. `loaded` is any of the rows."""
        return []

    def withheld(self, prediction: np.ndarray, is_unfamiliar: np.ndarray) -> np.ndarray:
        """The prediction without its claims about unfamiliar footage. There is a flag for the video, or each row."""
        return prediction

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        """From one video's examples."""
        raise NotImplementedError

    def statistics(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        """All that the metrics need of one video."""
        raise NotImplementedError

    def shown_truth(self, video: Sequence[Example]) -> Any:
        """As JSON, in the form of the answer."""
        return video[0].truth

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        raise NotImplementedError

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        """What the choice of epoch minimises."""
        raise NotImplementedError

    def statistics_by_video(self, examples: Sequence[Example], predictions: Predictions) -> np.ndarray:
        return np.array([self.statistics(*video) for video in by_video(examples, predictions)], float)

    @classmethod
    def applicable_metrics(cls, outcomes: Sequence[Outcome]) -> Mapping[str, Metric]:
        """Those that apply."""
        return cls.metrics

    @classmethod
    def chance(cls, name: str, outcomes: Sequence[Outcome]) -> float:
        """What guessing gets of a metric in percent."""
        return 0.0

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        """What a split's metrics hold besides its metrics."""
        return {}

    @classmethod
    def measure(cls, outcomes: Sequence[Outcome]) -> Metrics:
        """As in metrics.json."""
        metrics = {}
        for split in ("test", "val"):
            if members := of_split(outcomes, split):
                metrics[split] = cls._measured(members, Resampling(members))
        if test := of_split(outcomes, "test"):
            resampling = Resampling(test)
            name = cls.main_metric
            metric = cls.metrics[name]
            chance = cls.chance(name, test)
            metrics["test"] |= resampling.difference(f"{name}_gain", metric, test, of_baseline(test), chance)
            if cls.blind_guess:
                key = cls._blind_key()
                metrics["test"][key] = resampling.measure(key, cls.blind_guess[2], test)[key]
            metrics["baseline"] = cls._measured(of_baseline(test), resampling)
            if len(starts := of_start(test)) == len(test):
                metrics["start"] = cls._measured(starts, resampling)
                metrics["test"] |= resampling.difference(f"{name}_gain_of_network", metric, test, starts, chance)
            if folds := {each.fold for each in test if each.fold}:
                metrics["test"]["held_out_folds"] = len(folds)
        return metrics

    @classmethod
    def tables(cls, head: str, metrics: Metrics) -> list[TextTable]:
        """The first is the table of results. None if there is neither val nor test."""
        test = metrics.get("test")
        lines = [(head, "val", metrics.get("val")), (head, name_of_test(metrics), test)]
        lines.append(("its closed-form start", name_of_test(metrics), metrics.get("start")))
        if head != cls.baseline:
            lines.append(("linear baseline", name_of_test(metrics), metrics.get("baseline")))
        if test and cls.blind_guess:
            what, name, _ = cls.blind_guess
            lines.append((what, name_of_test(metrics), {"videos": test["videos"], name: test[cls._blind_key()]}))
        applicable = {
            name: metric for name, metric in cls.metrics.items() if name in (test or metrics.get("val") or {})
        }
        table = [
            [
                what,
                split,
                str(each["videos"]),
                *(shown(each, name, metric.digits) for name, metric in applicable.items()),
            ]
            for what, split, each in lines
            if each
        ]
        titles = [metric.title for metric in applicable.values()]
        return [[["", "split", "videos", f"{titles[0]} [95% interval]", *titles[1:]], *table]] if table else []

    @classmethod
    def remarks(cls, test: Metrics) -> list[str]:
        return []

    @classmethod
    def is_clearly_above_chance(cls, test: Metrics) -> bool:
        return bool(test[cls.main_metric])

    @classmethod
    def sign_of_guessing(cls, test: Metrics) -> str | None:
        """A sentence, if the metrics are no better than a blind guess's."""
        return None

    @classmethod
    def _measured(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        metrics: Metrics = {"videos": resampling.videos, "groups": resampling.groups}
        for name, metric in cls.applicable_metrics(outcomes).items():
            metrics |= resampling.measure(name, metric, outcomes, cls.chance(name, outcomes))
        metrics["unfamiliar"] = len({each.id for each in outcomes if each.answer.get("unfamiliar")})
        return metrics | cls.details(outcomes, resampling)

    @classmethod
    def _blind_key(cls) -> str:
        assert cls.blind_guess
        return f"{cls.blind_guess[1]}_of_{cls.blind_guess[0].replace(' ', '_')}"
