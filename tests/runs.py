"""Features written straight into the cache, and what run folders hold."""

import csv
import json
from pathlib import Path

import numpy as np

from cache.recipe import Recipe
from cache.store import FeatureSet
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
    outcomes = task.outcomes(examples, predictions, predictions if baseline is None else baseline)
    return task.metrics(outcomes)["test"]


def saved(run, name):
    return json.loads(Path(run, f"{name}.json").read_text())


def predictions(run):
    with Path(run, "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(run):
    return Path(run, "model.safetensors").read_bytes()
