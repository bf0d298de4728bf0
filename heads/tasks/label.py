"""What did the group do? Accuracy over clips (MCA) and over classes (MPCA), in percent."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_manifests import InputError
from data_manifests.errors import count
from data_manifests.media import natural_order
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.tasks import Loaded, Predictions, Task
from heads.tasks.classes import Classes, listed
from heads.tasks.figures import Metrics, number, results_table, shown

log = logging.getLogger("groupact")
UNSEEN = -1  # the target of a label that training never saw
Z_95 = 1.959964
MAX_PRINTED_CLASSES = 20


class LabelTask(Task):
    column = "label"
    baseline = "pool"
    main_metric = ("mca", "MCA", 1)

    def __init__(self, train: Sequence[UsedRow], settings: object = None) -> None:
        self.sizes = Counter(str(row.target) for row in train)
        self._numbers = Classes(self.sizes.elements())
        self.classes = self._numbers.names
        if len(self.classes) < 2:
            held = f"only the label {self.classes[0]!r}" if self.classes else "no labelled videos"
            raise InputError(f"The train split has {held}. A label head needs two classes or more.")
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
        return UNSEEN if (known := self._numbers.number(truth)) is None else known

    def decode(self, prediction: np.ndarray) -> str:
        return self.classes[prediction.argmax()]

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        return [replace(plain, target=self.encode(plain.truth))]

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        return [[example.truth, self.decode(prediction)]]

    def warn(self, examples: Sequence[Example]) -> None:
        if unseen := [each for each in examples if each.target == UNSEEN]:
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

    def metrics(self, examples: Sequence[Example], predictions: Predictions) -> Metrics:
        truth, guess, groups = self._truth(examples), list(map(self.decode, predictions)), _groups(examples)
        right, sizes, even = np.equal(truth, guess), Counter(truth), np.ones(len(truth))
        metrics = {
            "videos": len(examples),
            **_share("mca", right, even, groups),
            **_share("mpca", right, np.array([1 / sizes[name] for name in truth]), groups),
        }
        if self.merged:
            true, said = ([self.merged.get(name, name) for name in names] for names in (truth, guess))
            metrics |= _share("merged_mca", np.equal(true, said), even, groups)
        labels = self.classes + sorted(set(truth) - set(self.classes), key=natural_order)
        pairs = Counter(zip(truth, guess, strict=True))
        return metrics | {
            "per_class": {
                name: {"videos": sizes[name], **_share("recall", right, np.equal(truth, name) * 1.0, groups)}
                for name in labels
                if sizes[name]
            },
            "confusion": {"labels": labels, "counts": [[pairs[true, said] for said in labels] for true in labels]},
        }

    def comparison(self, test: Sequence[Example], head: Predictions, baseline: Predictions) -> Metrics:
        targets, videos = np.array([each.target for each in test]), len(test)
        differences = (np.argmax(head, 1) == targets).astype(int) - (np.argmax(baseline, 1) == targets)
        # Agresti and Min's interval for paired proportions: half a clip is added to each of the four outcomes.
        net, disagreements, padded = differences.sum(), np.count_nonzero(differences) + 1, videos + 2
        reach = Z_95 * np.sqrt(
            (disagreements - net**2 / padded) * _clustering(differences, np.ones(videos), _groups(test))
        )
        commonest = self.encode(max(self.classes, key=self.sizes.__getitem__))
        return {
            "mca_gain": number(100 * net / videos),
            "mca_gain_ci": [number(100 * np.clip(bound / padded, -1, 1)) for bound in (net - reach, net + reach)],
            "mca_of_commonest_label": number(100 * np.mean(targets == commonest)),
        }

    def tables(self, head: str, metrics: Metrics) -> list[list[list[str]]]:
        names = {"mca": "MCA %", "mpca": "MPCA %"} | ({"merged_mca": "merged MCA %"} if self.merged else {})
        tables = [results_table(head, metrics, {key: (title, 1) for key, title in names.items()})]
        if test := metrics.get("test"):
            lone = ["commonest label", "test", str(test["videos"]), shown(test, "mca_of_commonest_label", 1)]
            tables[0].append(lone + ["-"] * (len(names) - 1))
            if len(test["confusion"]["labels"]) <= MAX_PRINTED_CLASSES:
                tables.append(_class_table(test))
        return tables

    def remarks(self, head: str, test: Metrics) -> list[str]:
        lines = [f"Merged MCA merges the predictions of this {len(self.classes)}-class model."] if self.merged else []
        if test["mca"] <= test["mca_of_commonest_label"]:
            lines.append(f"It is no more often right than the commonest label is. Do not rely on {head}.")
        return lines

    def _truth(self, examples: Sequence[Example]) -> list[str]:
        return [str(each.truth) if each.target == UNSEEN else self.classes[int(each.target)] for each in examples]


def _share(name: str, right: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Metrics:
    """A weighted share with Wilson's interval, at the number of independent clips that it is worth."""
    share = np.average(right, weights=weights)
    clips = weights.sum() ** 2 / np.square(weights).sum() / _clustering(right, weights, groups)
    centre, reach = share + Z_95**2 / (2 * clips), Z_95 * np.sqrt(share * (1 - share) / clips + (Z_95 / clips / 2) ** 2)
    bounds = [number(100 * np.clip(bound / (1 + Z_95**2 / clips), 0, 1)) for bound in (centre - reach, centre + reach)]
    return {name: number(100 * share), f"{name}_ci": bounds}


def _clustering(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """How much the variance of a mean grows because a group's clips go right or wrong together; at least 1."""
    values, groups, weights = values[weights > 0], groups[weights > 0], weights[weights > 0]
    residuals, group_count = weights * (values - np.average(values, weights=weights)), len(set(groups))
    if group_count < 2 or np.ptp(values * 1.0) == 0:
        return 1.0
    by_group = np.square(np.bincount(groups, residuals)).sum() * group_count / (group_count - 1)
    return max(1.0, by_group / (np.square(residuals).sum() * len(values) / (len(values) - 1)))


def _groups(examples: Sequence[Example]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(each.group or place, len(numbers)) for place, each in enumerate(examples)])


def _class_table(test: Metrics) -> list[list[str]]:
    labels, counts = test["confusion"]["labels"], test["confusion"]["counts"]
    table = [["", "true label (test)", "recall %", "taken for", *(str(place + 1) for place in range(len(labels)))]]
    for place, (name, row) in enumerate(zip(labels, counts, strict=True), 1):
        recall = shown(test["per_class"][name], "recall", 0) if name in test["per_class"] else "-"
        table.append([str(place), name, recall, "", *(str(clips or ".") for clips in row)])
    return table
