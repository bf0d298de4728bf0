"""The intervals of whole runs: how often they hold the truth, and how often `heads compare` names a false winner.

Each trial draws a data set from a large population, trains the linear head on each of two equally good feature sets,
and compares the two runs. The truth is what a run's own models score on the videos that were not drawn.
"""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

from cache.features import open_view
from cache.view import CacheView
from data_manifests.table import write_table
from heads.experiment import train
from heads.results.comparison import compare
from heads.runs import Run
from heads.runs.model import Model
from pipeline.importing import import_features

POPULATION, WIDTH, CLASSES, TRIALS = 3000, 32, 3, 400
SIGNAL = 1.2  # gives a Spearman of about 0.6, or an accuracy of about 65%
DESIGNS = [(20, 5), (30, None), (50, None), (50, 5), (200, None), (200, 5)]  # videos and folds; 20 leave 4 to test
HEADS = {"score": ("ridge", "spearman"), "label": ("pool", "mca")}


class Population:
    def __init__(self, folder: Path, signal: float) -> None:
        rng = np.random.default_rng(0)
        self.targets = {"score": rng.normal(size=POPULATION), "label": rng.integers(CLASSES, size=POPULATION)}
        causes = np.column_stack([self.targets["score"], 1.5 * np.eye(CLASSES)[self.targets["label"]]])
        causes += rng.normal(0, 0.4, causes.shape)
        directions = np.linalg.qr(rng.normal(size=(WIDTH, causes.shape[1])))[0].T
        self.features = {name: rng.normal(size=(POPULATION, WIDTH)) + signal * causes @ directions for name in "ab"}

        self.folder = folder
        folder.mkdir(parents=True)
        rows = zip(range(POPULATION), self.targets["score"].round(6), self.targets["label"], strict=True)
        write_table(folder / "manifest.csv", ["id", "score", "label"], rows)
        self.view = open_view(folder / "manifest.csv", folder / "cache")
        for name, vectors in self.features.items():
            np.savez(folder / "features.npz", **{str(id): vector[None] for id, vector in enumerate(vectors)})
            import_features(self.view, name, folder / "features.npz")

    def trial(self, task: str, videos: int, folds: int | None, rng: np.random.Generator) -> dict[str, float]:
        head, metric = HEADS[task]
        drawn = rng.choice(POPULATION, videos, replace=False)
        view = CacheView(replace(self.view.manifest, rows=[self.view.manifest.rows[n] for n in drawn]), self.view.cache)
        runs = [train(view, head, name, out=self.folder / name, folds=folds, report=False) for name in "ab"]
        truths = [self._truth(run, np.setdiff1d(np.arange(POPULATION), drawn)) for run in runs]
        intervals = [run.metrics["test"][f"{metric}_ci"] for run in runs]
        difference = compare([run.path for run in runs]).differences["a", "b"][f"{metric}_ci"]
        for run in runs:
            shutil.rmtree(run.path)
        return {
            "metric": np.mean([_holds(*pair) for pair in zip(intervals, truths, strict=True)]),
            "difference": _holds(difference, truths[0] - truths[1]),
            "winners": 1 - _holds(difference, 0),
        }

    def _truth(self, run: Run, others: np.ndarray) -> float:
        vectors = torch.from_numpy(self.features[run.path.name][others]).float()
        batch = {"mean": vectors, "spans": vectors.repeat(1, 3)}
        wanted, metrics = self.targets[run.description.task][others], []
        for model in map(Model.load, run.members or [run.path]):
            said = model.head.predict(batch).numpy()
            if run.description.task == "score":
                metrics.append(spearmanr(said, wanted).statistic)
            else:
                metrics.append(100 * np.mean(np.array(model.description.labels, int)[said.argmax(1)] == wanted))
        return float(np.mean(metrics))


def _holds(interval: list[float] | None, value: float) -> float:
    return np.nan if interval is None else float(interval[0] <= value <= interval[1])


def whole_runs(shared: Path, folder: Path, tasks: tuple[str, ...] = tuple(HEADS)) -> Iterator[str]:
    for name, signal in {"noise": 0.0, "signal": SIGNAL}.items():
        population, rng = Population(folder / name, signal), np.random.default_rng(1)
        for task in tasks:
            for videos, folds in DESIGNS:
                trials = [population.trial(task, videos, folds, rng) for _ in range(TRIALS)]
                shares = ", ".join(f"{key} {np.nanmean([each[key] for each in trials]):.1%}" for key in trials[0])
                yield f"{task}, {name}, {videos} videos, {f'{folds} folds' if folds else 'one split'}: {shares}"
