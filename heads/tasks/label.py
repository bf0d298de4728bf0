"""What did the group do? Accuracy over clips (MCA) and over classes (MPCA), in percent."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import xxhash

from data_manifests import InputError
from data_manifests.errors import count
from data_manifests.media.frame_folders import natural_order
from data_manifests.table import plain_spelling
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.results.intervals import Figure, Metrics, Resampling, ratio
from heads.results.outcomes import Answer, Outcome
from heads.results.wording import Table, shown
from heads.tasks import Loaded, Predictions, Task
from heads.tasks.classes import Classes, listed

log = logging.getLogger("groupact")
UNSEEN = -1  # the target of a label that training never saw
MAX_PRINTED_CLASSES = 20
RIGHT, CLASS, IS_COMMONEST, MERGED_RIGHT = range(4)  # places in a clip's tally; the last only with merged classes


def _class_code(name: str) -> int:
    """The same in runs that know different classes."""
    return xxhash.xxh3_64_intdigest(plain_spelling(name).encode()) >> 11  # fits a float


def _mean_recall(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    members = tallies[:, CLASS, None] == np.unique(tallies[:, CLASS])
    recalls = weights @ (members * tallies[:, RIGHT, None]) / (weights @ members)
    return 100 * np.nansum(recalls, axis=1) / np.isfinite(recalls).sum(axis=1)


def _balanced_trials(tallies: np.ndarray) -> float:
    sizes = np.unique(tallies[:, CLASS], return_counts=True)[1]
    return len(sizes) ** 2 / (1 / sizes).sum()


MCA = Figure("MCA %", 1, ratio(RIGHT), "percent", "The share of clips that get the right label.", len)


class LabelTask(Task):
    column = "label"
    baseline = "pool"
    figures: ClassVar = {
        "mca": MCA,
        "mpca": Figure("MPCA %", 1, _mean_recall, "percent", "The same, averaged over the classes.", _balanced_trials),
        "merged_mca": Figure("merged MCA %", 1, ratio(MERGED_RIGHT), "percent", "The same, for merged classes.", len),
    }
    main_figure = "mca"
    blind_guess = ("commonest label", "mca", replace(MCA, compute=ratio(IS_COMMONEST)))

    def __init__(self, train: Sequence[UsedRow], settings: object = None) -> None:
        self.sizes = Counter(str(row.target) for row in train)
        self._numbers = Classes(self.sizes.elements())
        self.classes = self._numbers.names
        if len(self.classes) < 2:
            held = f"only the label {self.classes[0]!r}" if self.classes else "no labelled videos"
            raise InputError(f"The train split has {held}. A label head needs two classes or more.")
        self._commonest = max(self.classes, key=self.sizes.__getitem__)
        self.merged: dict[str, str] = {}
        for row in (row for row in train if row.merged):
            if (first := self.merged.setdefault(str(row.target), str(row.merged))) != row.merged:
                raise InputError(
                    f"The label {row.target!r} is merged into both {first!r} and {row.merged!r} ({row.id}). "
                    "Give each label one value in the `merged` column."
                )

    def widths(self) -> dict[str, int]:
        return {"classes": len(self.classes)}

    def described(self) -> dict[str, Any]:
        return {"labels": self.classes}

    def encode(self, truth: Any) -> int:
        return UNSEEN if truth is None or (known := self._numbers.number(truth)) is None else known

    def decode(self, prediction: np.ndarray) -> str:
        return self.classes[prediction.argmax()]

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        return [replace(plain, target=self.encode(plain.truth))]

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        probabilities = dict(zip(self.classes, predictions[0].round(6).tolist(), strict=True))
        return {"label": self.decode(predictions[0]), "probabilities": probabilities}

    def shown_truth(self, video: Sequence[Example]) -> str:
        return str(video[0].truth) if video[0].target == UNSEEN else self.classes[int(video[0].target)]

    def tally(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        true, said = self.shown_truth(video), self.decode(predictions[0])
        merged = [self.merged.get(true, true) == self.merged.get(said, said)] if self.merged else []
        return list(map(float, [true == said, _class_code(true), true == self._commonest, *merged]))

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        return [[example.truth, self.decode(prediction)]]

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
    def figures_of(cls, outcomes: Sequence[Outcome]) -> Mapping[str, Figure]:
        merges = all(len(each.tally) > MERGED_RIGHT for each in outcomes)
        return {name: figure for name, figure in cls.figures.items() if merges or name != "merged_mca"}

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        """Of several seeds, the counts are summed."""
        known = sorted({name for each in outcomes for name in each.answer["probabilities"]}, key=natural_order)
        labels = known + sorted({each.truth for each in outcomes} - set(known), key=natural_order)
        pairs = Counter((each.truth, each.answer["label"]) for each in outcomes)
        pooled = [replace(each, run=str(each.seed)) for each in outcomes]  # one fold has too few clips of a class
        members = {name: [each for each in pooled if each.truth == name] for name in labels}
        return {
            "per_class": {
                name: {"videos": len({each.id for each in clips}), **resampling.measure("recall", MCA, clips)}
                for name, clips in members.items()
                if clips
            },
            "confusion": {"labels": labels, "counts": [[pairs[true, said] for said in labels] for true in labels]},
        }

    @classmethod
    def tables(cls, head: str, metrics: Metrics) -> list[Table]:
        test = metrics.get("test")
        printable = test and len(test["confusion"]["labels"]) <= MAX_PRINTED_CLASSES
        return super().tables(head, metrics) + ([_class_table(metrics["test"])] if printable else [])

    @classmethod
    def remarks(cls, settings: Mapping[str, Any], test: Metrics) -> list[str]:
        lines = []
        if "merged_mca" in test:
            lines.append(f"Merged MCA merges the predictions of this {len(settings['labels'])}-class model.")
        if test["mca"] <= test["mca_of_commonest_label"]:
            lines.append(f"It is no more often right than the commonest label is. Do not rely on {settings['head']}.")
        return lines


def _class_table(test: Metrics) -> Table:
    labels, counts = test["confusion"]["labels"], test["confusion"]["counts"]
    table = [["", "true label (test)", "recall %", "taken for", *(str(place + 1) for place in range(len(labels)))]]
    for place, (name, row) in enumerate(zip(labels, counts, strict=True), 1):
        recall = shown(test["per_class"][name], "recall", 0) if name in test["per_class"] else "-"
        table.append([str(place), name, recall, "", *(str(clips or ".") for clips in row)])
    return table
