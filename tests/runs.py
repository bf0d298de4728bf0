"""Features written straight into the cache, and what run folders hold."""

import csv
import json
from pathlib import Path

import numpy as np

from cache.recipe import Recipe
from cache.store import FeatureSet
from data_manifests.segments import from_frame_labels
from heads.data.examples import by_video
from heads.results.outcomes import Outcome
from tests.support import view_of


def store(name, arrays_of, recipe=None, rows_of=slice(None)):
    view, features = view_of(), FeatureSet(name, recipe or Recipe(name, 1, {}), f"pipe extract-{name}")
    view.cache.register(features)
    view.sources.leave_record(view.cache)
    for number, row in list(enumerate(view.manifest.rows))[rows_of]:
        arrays = arrays_of(number, np.random.default_rng(number))
        rows = len(next(iter(arrays.values())))
        writer = view.cache.writer(features.recipe, view.sources.known[row.id])
        writer.append({**arrays, "times": np.stack([np.arange(rows), np.arange(rows) + 1], axis=1) / rows})
        writer.commit()
    return features


def metrics_of(task, examples, predictions, baseline=None):
    outcomes, linear = [], predictions if baseline is None else baseline
    for (video, ours), (_, theirs) in zip(by_video(examples, predictions), by_video(examples, linear), strict=True):
        results = [
            task.answer(video, ours),
            task.statistics(video, ours),
            task.answer(video, theirs),
            task.statistics(video, theirs),
        ]
        outcomes.append(
            Outcome(video[0].id, "test", task.shown_truth(video), *results, video[0].group, video[0].category)
        )
    return task.measure(outcomes)["test"]


def segments_of(labels):
    """One second for each."""
    return from_frame_labels(map(str, labels), fps=1)


def saved(run, name):
    return json.loads(Path(run, f"{name}.json").read_text())


def predictions(run):
    with Path(run, "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(run):
    return Path(run, "model.safetensors").read_bytes()
