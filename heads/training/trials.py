"""`--try`: options are compared on inner folds of the training and val videos. The test videos take no part."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from data_manifests import InputError, Row
from data_manifests.splits import make_folds
from heads.models.predicting import Diverged, predict
from heads.runs.description import Trial
from heads.training.data_set import DataSet, load_data_set
from heads.training.describing import describe
from heads.training.request import Request
from heads.training.single import fitted
from heads.training.workers import most_workers, side_by_side

log = logging.getLogger("groupact")
INNER_FOLDS = 3
MOST_TRIALS = 50


def combinations(tries: Mapping[str, Sequence[object]], options: Mapping[str, object]) -> list[dict[str, object]]:
    for name, values in tries.items():
        if name in options:
            raise InputError(f"{name} is both set and tried. Leave one out.")
        if name == "train_on" or len(values) < 2:
            raise InputError(f"--try {name}: give two values or more, of an option that leaves the splits as they are.")
    if np.prod([len(values) for values in tries.values()], dtype=float) > MOST_TRIALS:
        raise InputError(f"--try asks for more than {MOST_TRIALS} combinations. Try fewer values.")
    return [dict(zip(tries, values, strict=True)) for values in itertools.product(*tries.values())]


def run_trials(request: Request) -> list[list[Trial]]:
    """For each fold, or else once: every combination with its error."""
    by_combination = []
    all_options = combinations(request.tries, request.options)
    for number, options in enumerate(all_options, 1):
        log.info(
            f"Trial {number} of {len(all_options)}: {', '.join(f'{name}={each}' for name, each in options.items())}"
        )
        trying = request.with_tried(options)
        data = load_data_set(trying)
        by_combination.append([Trial(options, _error(trying, data, rows)) for rows in data.parts])
    trials = [list(each) for each in zip(*by_combination, strict=True)]
    if any(all(trial.error is None for trial in own) for own in trials):
        raise Diverged("Training diverged in every trial. Try a lower lr.")
    return trials


def _error(request: Request, data: DataSet, rows: Sequence[Row]) -> float | None:
    """None if training diverges."""
    pool = [row for row in rows if row.split != "test"]
    units = [data.units[row.id] for row in pool]
    if len(set(units)) < INNER_FOLDS:
        raise InputError(f"--try needs {INNER_FOLDS} groups or video files outside the test split.")
    folds = make_folds(pool, units, request.choices.head_type.task_type.column, INNER_FOLDS)
    inner = [replace(data, parts=[[replace(row, split=splits[row.id]) for row in pool]]) for splits in folds]
    calls = [partial(_error_on_fold, request, each) for each in inner]
    try:
        errors = list(side_by_side(calls, min(len(calls), most_workers(request, data))))
    except Diverged:
        return None
    sizes = [list(splits.values()).count("test") for splits in folds]
    return float(f"{np.average(errors, weights=sizes):.5g}")


def _error_on_fold(request: Request, data: DataSet) -> float:
    model, examples, _ = fitted(request, data, describe(request, data, request.seed, fold=None), None)
    held_out = [each for each in examples if each.split == "test"]
    return model.task.error(held_out, predict(model.head, held_out, model.device))
