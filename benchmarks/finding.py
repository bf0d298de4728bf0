"""`pipe search` and `heads review`, on UT-Interaction."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measuring import seeded_or_real_weights
from cache.features import open_view
from cache.view import CacheView
from data_manifests import Row
from data_manifests.table import write_table
from heads.experiment import train
from heads.models.predicting import predict
from heads.review import findings_of
from heads.review.findings import Kind
from heads.review.second_opinion import SecondOpinion
from pipeline.extraction import extract
from pipeline.extractors import I3D
from pipeline.importing import import_features
from pipeline.search import search

QUERIES = {
    "handshake": "shaking hands",
    "hug": "hugging",
    "kick": "kicking",
    "point": "pointing",
    "punch": "punching",
    "push": "pushing",
}
SEEDS = range(10)


def search_by_words(shared: Path, folder: Path, backbone: str | None = None) -> Iterator[str]:
    view = _interactions(shared, folder)
    for name, queries in {"the verbs": QUERIES, "the labels": {label: label for label in QUERIES}}.items():
        precisions = []
        for label, text in queries.items():
            moments = search(view, text, backbone=backbone, top=10_000, extract=True).moments
            labels = list({each.row.id: each.row.label for each in moments}.values())
            precisions.append(average_precision(np.equal(labels, label)))
        yield f"by {name}: mean average precision {np.mean(precisions):.3f} {np.round(precisions, 2)}"


def average_precision(are_right: np.ndarray) -> float:
    return float((are_right.cumsum() / np.arange(1, len(are_right) + 1))[are_right].mean())


def search_speed(shared: Path, folder: Path) -> Iterator[str]:
    """Random features as wide and as dense as the default's: a hundred videos of an hour."""
    (folder / "arrays").mkdir()
    for number in range(100):
        np.save(
            folder / "arrays" / f"{number}.npy", np.random.default_rng(number).normal(size=(3600, 768)).astype("f2")
        )
    write_table(folder / "manifest.csv", ["id"], [[number] for number in range(100)])
    import_features(open_view(folder / "manifest.csv", folder / "cache"), "own", folder / "arrays", fps=1)
    started = time.perf_counter()
    search(open_view(folder / "manifest.csv", folder / "cache"), like="7@100")
    yield f"100 hours: {time.perf_counter() - started:.2f} s"


def flipped_labels(shared: Path, folder: Path) -> Iterator[str]:
    view, run = _with_run(shared, folder)
    rows = view.manifest.rows
    shares, flagged = [], []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        flips = {rows[place].id for place in rng.choice(len(rows), len(rows) // 20, replace=False)}
        flipped = [
            replace(row, label=str(rng.choice(sorted(QUERIES.keys() - {row.label})))) if row.id in flips else row
            for row in rows
        ]
        findings = findings_of(SecondOpinion.of(run, _with_rows(view, flipped), False, None))
        shares.append(len(flips & {each.row.id for each in findings[: len(rows) // 10]}) / len(flips))
        flagged.append(sum(each.kind == Kind.wrong for each in findings))
    yield f"flips in the first tenth: {np.mean(shares):.0%} {np.round(shares, 2)}; called likely wrong: {flagged}"


def labelling(shared: Path, folder: Path) -> Iterator[str]:
    """From two clips of each class, in rounds of six. Four groups are kept for testing."""
    view, run = _with_run(shared, folder)
    rows = view.manifest.rows
    accuracies: dict[str, list] = {"suggested": [], "random": []}
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        tested = rng.choice(sorted({row.group for row in rows}), 4, replace=False)
        test = [row for row in rows if row.group in tested]
        pool = [rows[place] for place in rng.permutation(len(rows)) if rows[place].group not in tested]
        first = [id for label in QUERIES for id in [row.id for row in pool if row.label == label][:2]]
        for way, own in accuracies.items():
            known, rounds = set(first), []
            for _ in range(4):
                shown = [row if row.id in known else replace(row, label=None) for row in pool]
                hidden = [replace(row, label=None) for row in test]
                opinion = SecondOpinion.of(run, _with_rows(view, shown + hidden), False, None)
                said = predict(opinion.model.head, opinion.unlabelled[-len(test) :], opinion.model.device)
                rounds.append(
                    np.mean([opinion.model.task.decode(p) == row.label for p, row in zip(said, test, strict=True)])
                )
                order = [row.id for row in pool if row.id not in known]
                if way == "suggested":
                    findings = findings_of(replace(opinion, unlabelled=opinion.unlabelled[: -len(test)]))
                    order = [each.row.id for each in findings if each.kind == Kind.next]
                known |= set(order[:6])
            own.append(100 * np.array(rounds))
    for way, own in accuracies.items():
        yield f"{way}: accuracy with 12, 18, 24 and 30 labels {np.mean(own, axis=0).round(1)}"
    gains = np.subtract(*accuracies.values())[:, 1:].mean(axis=1)
    yield f"gain {gains.mean():.1f} points, with a standard error of {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"


def _interactions(shared: Path, folder: Path) -> CacheView:
    """GROUPACT_CACHE keeps the features between runs."""
    return open_view(shared / "data" / "ut_interaction" / "manifest.csv", os.environ.get("GROUPACT_CACHE", folder))


def _with_run(shared: Path, folder: Path) -> tuple:
    view = _interactions(shared, folder)
    extract(view, {"i3d": I3D(weights=str(seeded_or_real_weights(shared, "i3d")))})
    return view, train(view, "pool", "i3d", runs_folder=folder, report=False).description


def _with_rows(view: CacheView, rows: Sequence[Row]) -> CacheView:
    return CacheView(replace(view.manifest, rows=list(rows)), view.cache)
