"""Training and evaluation from Python: from a manifest's view of the cache to a run folder and its metrics."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cache.view import CacheView
from data_manifests import InputError, Manifest
from heads import distributed
from heads.models import tasks_of
from heads.prediction.timeline import Sliding
from heads.prediction.timeline_scores import timeline_outcomes
from heads.results.intervals import Metrics
from heads.runs.description import best_of
from heads.runs.evaluation import outcomes_on
from heads.runs.folder import RunFolder
from heads.runs.model import Model
from heads.runs.run import Run, metrics_of
from heads.runs.stretches import as_cut_by
from heads.tasks.segments import SegmentsTask
from heads.training.choices import Choices
from heads.training.data_set import load_data_set
from heads.training.describing import describe
from heads.training.request import Request
from heads.training.series import as_member, describe_series, train_series
from heads.training.single import train_single
from heads.training.stretches import with_stretches
from heads.training.task_choice import task_for
from heads.training.trials import combinations, run_trials
from pipeline.hardware.devices import pick_device

log = logging.getLogger("groupact")
RUNS = Path("runs")


def train(
    view: CacheView,
    head: str,
    backbone: str,
    *,
    inputs: Mapping[str, str] | None = None,
    actors: str | None = None,
    flow: str | None = None,
    maps: str | None = None,
    guide_run: str | Path | None = None,
    target: str | None = None,
    task: str | None = None,
    out: str | Path | None = None,
    runs_folder: Path = RUNS,
    preset: str | None = None,
    options: Mapping[str, Any] | None = None,
    tries: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    seeds: int = 1,
    folds: int | None = None,
    keep_outliers: bool = False,
    device: str | None = None,
    extract: bool = False,
    report: bool = True,
) -> Run:
    """`heads train`. With several `seeds` or with `folds`, the run holds one member for each.

    `inputs` names the features for the head's other roles. `actors`, `flow` and `maps` are short for three of them.
    `tries` gives the values to compare for some options.
    """
    if seeds < 1 or (folds is not None and folds < 2):
        raise InputError("--seeds must be at least 1, and --folds at least 2.")
    network = _network_for(view, head, task, target)
    candidates = [
        Choices.of(network, preset, {**(options or {}), **tried}) for tried in combinations(tries or {}, options or {})
    ]
    # All settings are made now, so that a bad option is found before any extraction.
    choices = max(candidates, key=lambda each: len(each.head_type.needs(each.settings()).roles))
    roles = choices.head_type.needs(choices.settings()).roles
    if task and task != choices.head_type.task_type.column:
        raise InputError(f"{head} is for --task {choices.head_type.task_type.column}. `auto` takes any.")
    choices = replace(choices, videos=_rows_with_target(view.manifest, choices, target))
    short = {
        role: name for role, name in {"actors": actors, "flow": flow, "maps": maps}.items() if name and role in roles
    }
    request = Request(
        view=view,
        head=head,
        network=network,
        tries=tries or {},
        options=options or {},
        choices=choices,
        names=choices.input_names(backbone, {**short, **(inputs or {})}),
        target=target,
        guide_run=Path(guide_run) if guide_run else None,
        seed=seed,
        seeds=seeds,
        folds=folds,
        keep_outliers=keep_outliers,
        device=distributed.join(device),
        extract=extract,
        with_report=report,
    )
    pick_device(request.device)
    if out and (Path(out).is_file() or RunFolder(Path(out)).finished):
        raise RunFolder(Path(out)).taken()

    request = with_stretches(request)
    trials = run_trials(request) if tries else []
    if trials:
        request = request.with_tried(best_of(trials[0]).options)
    data = load_data_set(request)
    is_series = bool(folds) or seeds > 1
    description = describe_series(request, data) if is_series else describe(request, data, seed, fold=None)
    description = replace(description, trials=trials)
    if out:
        folder = distributed.on_first(lambda: RunFolder(Path(out)).claim(description))
    else:
        stem = runs_folder / f"{head}-{re.sub(r'@[^+]*', '', backbone)}"
        folder = distributed.on_first(lambda: RunFolder.claim_numbered(stem, description))
    if is_series:
        return train_series(request, data, description, folder)
    return train_single(request, data, description, folder)


def _rows_with_target(manifest: Manifest, choices: Choices, target: str | None) -> int:
    column = choices.head_type.task_type.column
    rows = manifest.with_target(column, target or column).rows
    return sum(getattr(row, column) is not None for row in rows)


def _network_for(view: CacheView, head: str, task: str | None, target: str | None) -> str:
    if not (tasks := tasks_of(head)):
        return head
    if task and task not in tasks:
        raise InputError(f"--task {task}: for {head}, choose one of {', '.join(tasks)}.")
    return f"{head}/{task or task_for(view.manifest, target, tasks)}"


def evaluate(
    run_path: str | Path,
    view: CacheView,
    *,
    device: str | None = None,
    extract: bool = False,
    weights: Sequence[Path] = (),
    keep_outliers: bool = False,
    threshold: float | None = None,
    as_timeline: bool = False,
    background: Sequence[str] = (),
    window: float | None = None,
    hop: float | None = None,
) -> Metrics:
    """Score a finished run on a manifest, with the features that it was trained on. Nothing is fitted.

    With `as_timeline`, a label head is slid over each video and scored against its `segments`.
    """
    run = Run.load(run_path)
    as_timeline = as_timeline or bool(window or hop)
    if not as_timeline and (background or (threshold is not None and run.task.column != "segments")):
        raise InputError("--threshold is for a segmenter or a --timeline, and --background for a --timeline.")
    outcomes = []
    for path in run.members or [run.path]:
        model = Model.load(path, device)
        model.use_weights(weights, view)
        log.info(f"Evaluating {path} on {model.device}")
        model.move_threshold(threshold)
        if as_timeline:
            own = timeline_outcomes(view, model, Sliding.of(model, window, hop, background))
        else:
            own = outcomes_on(as_cut_by(model.description, view), model, extract, keep_outliers)
        outcomes += as_member(own, path, model.description.seed) if run.members else own
    return SegmentsTask.measure(outcomes) if as_timeline else metrics_of(run.description, outcomes)
