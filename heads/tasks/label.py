"""What did the group do? Accuracy over clips (MCA) and over classes (MPCA), in percent."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import xxhash

from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count
from data_manifests.media.frame_folders import natural_order
from data_manifests.table import plain_spelling
from heads.data.examples import Example
from heads.data.loading import LoadedRow
from heads.data.used_rows import UsedRow
from heads.results.intervals import Metric, Metrics, Resampling, number, ratio
from heads.results.outcomes import Answer, Outcome
from heads.results.wording import TextTable, name_of_test, shown
from heads.tasks import Predictions, Task
from heads.tasks.classes import Classes, listed

log = logging.getLogger("groupact")
UNSEEN = -1  # the target of a label that training never saw
MAX_PRINTED_CLASSES = 20
TRUST_IN_UNFAMILIAR = 0.01
RIGHT, CLASS, IS_COMMONEST, MERGED_RIGHT = range(4)  # places in a clip's statistics; the last only with merged classes


def _class_code(name: str) -> int:
    """The same in runs that know different classes."""
    return xxhash.xxh3_64_intdigest(plain_spelling(name).encode()) >> 11  # fits a float


def _mean_recall(statistics: np.ndarray, weights: np.ndarray) -> np.ndarray:
    members = statistics[:, CLASS, None] == np.unique(statistics[:, CLASS])
    recalls = weights @ (members * statistics[:, RIGHT, None]) / (weights @ members)
    return 100 * np.nansum(recalls, axis=1) / np.isfinite(recalls).sum(axis=1)


def _balanced_trials(statistics: np.ndarray) -> float:
    sizes = np.unique(statistics[:, CLASS], return_counts=True)[1]
    return len(sizes) ** 2 / (1 / sizes).sum()


MCA = Metric("MCA %", 1, ratio(RIGHT), "percent", "The share of clips that get the right label.", len)
MPCA = Metric("MPCA %", 1, _mean_recall, "percent", "The same, averaged over the classes.", _balanced_trials, True)
SHARE_OF_CLASS = replace(MCA, pools_folds=True)


class LabelTask(Task):
    column = "label"
    baseline = "pool"
    metrics: ClassVar = {
        "mca": MCA,
        "mpca": MPCA,
        "merged_mca": Metric("merged MCA %", 1, ratio(MERGED_RIGHT), "percent", "The same, for merged classes.", len),
    }
    main_metric = "mca"
    error_name = "Brier score"
    blind_guess = ("commonest label", "mca", replace(MCA, compute=ratio(IS_COMMONEST)))
    prediction_columns = ("truth", "prediction", "probability")

    def __init__(self, train: Sequence[UsedRow], settings: object = None) -> None:
        self.sizes = Counter(str(row.target) for row in train)
        self._numbers = Classes(self.sizes.elements())
        self.classes = self._numbers.names
        if len(self.classes) < 2:
            held = f"only the label {self.classes[0]!r}" if self.classes else "no labelled videos"
            raise InputError(f"The train split has {held}. A label head needs two classes or more.")
        self._commonest = max(self.classes, key=self.sizes.__getitem__)
        self.merged: dict[str, str] = {}
        for row in train:
            if not row.merged:
                continue
            if (first := self.merged.setdefault(str(row.target), str(row.merged))) != row.merged:
                raise InputError(
                    f"The label {row.target!r} is merged into both {first!r} and {row.merged!r} ({row.id}). "
                    "Give each label one value in the `merged` column."
                )

    @classmethod
    def refuse_contradictions(cls, repeats: Sequence[tuple[Row, Row]]) -> None:
        lines = [
            f"row {a.number} ({a.id}) is {a.label!r}, and row {b.number} ({b.id}) is {b.label!r}"
            for a, b in repeats
            if a.label != b.label
        ]
        if lines:
            raise InputError(
                f"The same footage has two labels. Correct or remove one row of each pair:\n{bullet_list(lines)}"
            )

    def widths(self) -> dict[str, int]:
        return {"classes": len(self.classes)}

    def described(self) -> dict[str, Any]:
        return {"labels": self.classes}

    def encode(self, truth: Any) -> int:
        known = None if truth is None else self._numbers.number(truth)
        return UNSEEN if known is None else known

    def decode(self, prediction: np.ndarray) -> str:
        return self.classes[prediction.argmax()]

    def examples(self, plain: Example, loaded: LoadedRow) -> list[Example]:
        return [replace(plain, target=self.encode(plain.truth))]

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        probabilities = dict(zip(self.classes, predictions[0].round(6).tolist(), strict=True))
        return {"label": self.decode(predictions[0]), "probabilities": probabilities}

    def shown_truth(self, video: Sequence[Example]) -> str:
        return str(video[0].truth) if video[0].target == UNSEEN else self.classes[int(video[0].target)]

    def statistics(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        true = self.shown_truth(video)
        said = self.decode(predictions[0])
        merged = [self.merged.get(true, true) == self.merged.get(said, said)] if self.merged else []
        return list(map(float, [true == said, _class_code(true), true == self._commonest, *merged]))

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        return [[example.truth, self.decode(prediction), float(prediction.max().round(6))]]

    def withheld(self, prediction: np.ndarray, is_unfamiliar: np.ndarray) -> np.ndarray:
        """All classes become nearly equal, in the same order."""
        if not is_unfamiliar.any():
            return prediction
        return TRUST_IN_UNFAMILIAR * prediction + (1 - TRUST_IN_UNFAMILIAR) / len(prediction)

    def warn(self, examples: Sequence[Example]) -> None:
        if unseen := [each for each in examples if each.target == UNSEEN and each.truth is not None]:
            log.warning(
                f"Training has no clip labelled {listed(str(each.truth) for each in unseen)}, so the "
                f"{count(len(unseen), 'val or test clip')} with such a label can never be right, and will count as "
                "wrong. Check the spelling, or move some to train."
            )
        if lone := [name for name in self.classes if self.sizes[name] == 1]:
            log.warning(f"Training has only one clip labelled {listed(lone)}. Expect such a class to be missed.")

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        """The Brier score. The accuracy of a few clips moves in steps, and one confident miss swamps cross-entropy."""
        wanted = np.array([each.target for each in examples])[:, None] == np.arange(len(self.classes))
        return float(np.square(np.stack(predictions) - wanted).sum(axis=1).mean())

    @classmethod
    def applicable_metrics(cls, outcomes: Sequence[Outcome]) -> Mapping[str, Metric]:
        merges = all(len(each.statistics) > MERGED_RIGHT for each in outcomes)
        return {name: metric for name, metric in cls.metrics.items() if merges or name != "merged_mca"}

    @classmethod
    def chance(cls, name: str, outcomes: Sequence[Outcome]) -> float:
        sizes = Counter(each.truth for each in outcomes)
        return 100 / len(sizes) if name == "mpca" else 100 * max(sizes.values()) / len(outcomes)

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        """Of several seeds, the counts are summed."""
        known = sorted({name for each in outcomes for name in each.answer["probabilities"]}, key=natural_order)
        occurring = {each.truth for each in outcomes}
        labels = known + sorted(occurring - set(known), key=natural_order)
        pairs = Counter((each.truth, each.answer["label"]) for each in outcomes)
        return {
            "per_class": {name: _of_class(name, outcomes, resampling) for name in labels if name in occurring},
            "confusion": {"labels": labels, "counts": [[pairs[true, said] for said in labels] for true in labels]},
        }

    @classmethod
    def _measured(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        """The mean of the recalls cannot be less sure than if they all erred the same way."""
        metrics = super()._measured(outcomes, resampling)
        intervals = [each["recall_ci"] for each in metrics["per_class"].values()]
        if metrics["mpca_ci"] and all(intervals):
            low, high = np.mean(intervals, axis=0).round(8).tolist()
            metrics["mpca_ci"] = [max(low, metrics["mpca_ci"][0]), min(high, metrics["mpca_ci"][1])]
        return metrics

    @classmethod
    def tables(cls, head: str, metrics: Metrics) -> list[TextTable]:
        tables = super().tables(head, metrics)
        if "test" in metrics and len(metrics["test"]["confusion"]["labels"]) <= MAX_PRINTED_CLASSES:
            tables.append(_class_table(metrics["test"], name_of_test(metrics)))
        return tables

    @classmethod
    def remarks(cls, test: Metrics) -> list[str]:
        if "merged_mca" not in test:
            return []
        return ["Merged MCA merges the predictions of this model, which learnt the finer classes."]

    @classmethod
    def is_clearly_above_chance(cls, test: Metrics) -> bool:
        return bool(test["mpca_ci"]) and test["mpca_ci"][0] > 100 / len(test["per_class"])

    @classmethod
    def sign_of_guessing(cls, test: Metrics) -> str | None:
        """A model that finds a rare class is of use, even if its false alarms cost it as many clips as it gains."""
        if test["mca"] <= test["mca_of_commonest_label"] and not cls.is_clearly_above_chance(test):
            return "It is no more often right than the commonest label is."
        return None


def _of_class(name: str, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
    members = [each for each in outcomes if each.truth == name]
    metrics = {"videos": len({each.id for each in members}), **resampling.measure("recall", SHARE_OF_CLASS, members)}
    if taken_for_it := [each for each in outcomes if each.answer["label"] == name]:
        metrics |= resampling.measure("precision", SHARE_OF_CLASS, taken_for_it)
    else:
        metrics |= {"precision": None, "precision_ci": None}
    by_seed = [[each for each in outcomes if each.seed == seed] for seed in {each.seed for each in outcomes}]
    return metrics | {"average_precision": number(fmean(_average_precision(name, each) for each in by_seed))}


def _average_precision(name: str, outcomes: Sequence[Outcome]) -> float:
    """For each clip of the class, the share of right ones among all that are at least as probable; then the mean."""
    probabilities = np.array([each.answer["probabilities"].get(name, 0.0) for each in outcomes])
    own = np.sort(probabilities[[each.truth == name for each in outcomes]])
    right = len(own) - np.searchsorted(own, own)
    taken = len(probabilities) - np.searchsorted(np.sort(probabilities), own)
    return float(100 * np.mean(right / taken))


def _class_table(test: Metrics, split: str) -> TextTable:
    labels, counts = test["confusion"]["labels"], test["confusion"]["counts"]
    numbers = [str(place + 1) for place in range(len(labels))]
    table = [["", f"true label ({split})", "recall %", "precision %", "AP %", "taken for", *numbers]]
    for place, name, row in zip(numbers, labels, counts, strict=True):
        applicable = [
            shown(test["per_class"].get(name, {}), key, 0) for key in ("recall", "precision", "average_precision")
        ]
        table.append([place, name, *applicable, "", *(str(clips or ".") for clips in row)])
    return table
