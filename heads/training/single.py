"""One run: the head and the linear baseline learn from `train`, `val` picks the epoch, and `test` is scored once."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from data_manifests import InputError
from data_manifests.errors import bullet_list
from heads import distributed
from heads.data.examples import Example
from heads.data.partition import describe_splits
from heads.models.predicting import Diverged
from heads.results.margins import Errors, margins_of, score_errors
from heads.runs.description import Description
from heads.runs.familiarity import Familiarity
from heads.runs.folder import History, RunFolder
from heads.runs.model import Model
from heads.runs.run import Run, metrics_of
from heads.training.data_set import DataSet
from heads.training.loop import fit
from heads.training.parts import fit_parts
from heads.training.request import Request
from heads.training.workers import most_workers
from pipeline.hardware.devices import pick_device, working_on
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")


def train_single(request: Request, data: DataSet, description: Description, folder: RunFolder) -> Run:
    """In a folder that is claimed for this description."""
    try:
        model, examples, history = fitted(request, data, description, folder.checkpoint)
        with working_on(model.device):
            return distributed.on_first(lambda: _finish(request, data, model, examples, history, folder))
    except InputError as error:
        if distributed.rank() == 0 and (isinstance(error, Diverged) or not folder.checkpoints()):
            folder.abandon()
        raise


def fitted(
    request: Request, data: DataSet, description: Description, checkpoint: Path | None
) -> tuple[Model, list[Example], History]:
    """The model, and the examples of all splits. Without a checkpoint it is only a trial, and says nothing."""
    rows = data.parts[description.fold - 1 if description.fold else 0]
    torch.manual_seed(description.seed)
    model = Model(description, pick_device(request.device), data.guide)
    examples = model.examples(rows, data.loaded, data.truths, data.units)
    train = _of_split(examples, "train")
    val = _of_split(examples, "val")
    limits = model.task.limits(train, data.loaded[rows[0].id])
    if checkpoint:
        _announce(model, describe_splits(rows, "held out" if description.fold else "test"), limits)
    _prepare(model, request, examples)
    with working_on(model.device):
        fit_parts(model, train, checkpoint, most_workers(request, data))
        history = fit(model.head, model.task, train, val, model.settings, description.seed, model.device, checkpoint)
        if checkpoint:
            model.to(model.device).choose_rules(train, val)
    history.limits = limits
    if model.head.start:
        history.trust = float(model.head.get_buffer("trust"))
    history.remarks = model.head.remarks()
    if model.rule.threshold is not None:
        history.remarks.append(f"{model.rule} That did best on footage outside test that the model had not learnt.")
    return model, examples, history


def write_report(request: Request, run: Run, model: Model | None = None, examples: Sequence[Example] = ()) -> None:
    if request.with_report:
        from heads import reporting  # matplotlib is slow to import

        reporting.write_report(run, reporting.ReportMaterial(request.view, model, examples))


def _announce(model: Model, splits: str, limits: Sequence[str]) -> None:
    handles = " and ".join(each.handle for each in model.features.values())
    log.info(f"Training {model.description.head} on {handles}: {splits}, on {model.device}")
    if departures := model.description.departures:
        log.info(f"This run departs from the paper:\n{bullet_list(departures, limit=100)}")
    for limit in limits:
        log.warning(limit)


def _prepare(model: Model, request: Request, examples: Sequence[Example]) -> None:
    """Fit all that needs no gradient steps."""
    if model.head.loads_backbone:
        restore_stage(model.features["backbone"]).check_current(request.view)
    train = _of_split(examples, "train")
    model.head.prepare(train)
    if type(model.head) is type(model.baseline) and model.settings == model.baseline_settings:
        model.baseline = copy.deepcopy(model.head)
    else:
        model.baseline.prepare(train)
    model.familiarity = Familiarity.of(train, model.task.answers_each_step)
    if split := model.description.adapts_to:
        if not (members := _of_split(examples, split)):
            raise InputError(f"There is no {split} split to adapt to.")
        model.head.adapt([replace(each, target=np.zeros_like(each.target), truth=None) for each in members])


def _finish(
    request: Request, data: DataSet, model: Model, examples: list[Example], history: History, folder: RunFolder
) -> Run:
    """Evaluate, save and report."""
    outputs = model.to(model.device).outputs(examples)
    table = [["id", "split", *model.task.prediction_columns]]
    for example, output in zip(examples, outputs, strict=True):
        for cells in model.task.prediction_rows(example, output.prediction):
            table.append([example.id, example.split, *cells])
    outcomes = model.outcomes(request.view, examples, outputs)
    if model.task.column == "score":
        history.margins = margins_of(_left_out_errors(model, examples), score_errors(outcomes))
    run = Run(folder.path, model.description, metrics_of(model.description, outcomes), outcomes, history)

    model.sketches = np.stack([data.sketches[row.id] for row in model.description.rows])
    model.save(folder)
    if request.guide_run:
        folder.save_guide(RunFolder(request.guide_run))
    folder.save_results(table, outcomes, history)
    write_report(request, run, model, examples)
    folder.finish(run.metrics)
    return run


def _left_out_errors(model: Model, examples: Sequence[Example]) -> Errors:
    if model.head.left_out_predictions is None:
        return []
    pairs = zip(_of_split(examples, "train"), model.head.left_out_predictions.tolist(), strict=True)
    return [(example.category, said - example.target) for example, said in pairs]


def _of_split(examples: Sequence[Example], split: str) -> list[Example]:
    return [example for example in examples if example.split == split]
