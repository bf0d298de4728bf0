"""Training and evaluation from Python: from a manifest's view of the cache to a run folder and its metrics."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cache.view import CacheView
from data_manifests import InputError
from data_manifests.errors import bullet_list
from heads.configuration import Choices
from heads.data import partition
from heads.data.examples import Example
from heads.data.inputs import Consent, Inputs, identities
from heads.data.loading import Loader, widths_of
from heads.guides import Guide
from heads.model import Model
from heads.runs import RunFolder
from heads.tasks import Task
from heads.tasks.figures import Metrics
from heads.trainer import Diverged, History, fit, predict
from pipeline.devices import memory_errors_explained, pick_device
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
RUNS = Path("runs")


@dataclass(frozen=True)
class Run:
    path: Path
    head: str
    task: Task
    metrics: Metrics
    history: History


def train(
    view: CacheView,
    head: str,
    backbone: str,
    *,
    actors: str = "actors",
    flow: str = "flow",
    maps: str = "i3d-maps",
    guide_run: Path | None = None,
    target: str | None = None,
    out: Path | None = None,
    runs_folder: Path = RUNS,
    preset: str | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    extract: bool | Consent = False,
) -> Run:
    """Train a head and the linear baseline on `train`, choose the epoch on `val`, then score `test` once."""
    choices = Choices.of(head, preset, options or {})
    head_type, asked = choices.head_type, choices.settings()  # a bad value is found before any extraction
    if out and (out.is_file() or RunFolder(out).finished):
        raise RunFolder(out).taken()
    task_type, where = head_type.task_type, pick_device(device)
    guide, column = Guide.for_kind(getattr(asked, "guide", None), guide_run, where), task_type.column
    rows = partition.usable_rows(view.manifest.with_target(column, target or column), column)
    sources = identities(view, rows, backbone)
    rows = partition.with_splits(rows, sources, column, asked.train_on == "train+val")
    truths = {row.id: task_type.truth_of(view.manifest, row) for row in rows}
    used = [partition.UsedRow.of(row, task_type.remembered(truths[row.id]), sources[row.id]) for row in rows]
    task = task_type([row for row in used if row.split == "train"], asked)
    if guide:
        guide.refuse_if_seen(view, rows, sources)

    inputs = Inputs(view, rows, head_type.needs(asked), _consent(extract), device, preset)
    names = {"backbone": backbone, "actors": actors, "flow": flow, "maps": maps}
    features = inputs.gather({**names, "guide": guide.features} if guide else names)
    settings, departures = choices.settings(features), choices.departures(features)
    partition.check_origins(features.values(), rows, sources)
    inputs = replace(inputs, needs=head_type.needs(settings))
    examples = Loader(inputs, features, task, truths, guide.embed if guide else None).load()
    partition.refuse_twins(examples)
    task.warn(examples)
    train_set, val_set, widths = _of_split(examples, "train"), _of_split(examples, "val"), widths_of(examples)
    torch.manual_seed(seed)
    model = Model(head_type, settings, task, widths, features)
    if model.head.loads_backbone:
        restore_stage(features["backbone"]).check_current(view)
    _prepare(model, examples)

    described = {
        "head": head,
        "network": choices.head,
        "options": asdict(settings),
        "preset": preset,
        "departures": departures,
        "seed": seed,
        "target": target or column,
        "transductive": model.head.adapts_to == "test",
        "guide_run": guide_run and view.cache.digests.of_weights(guide_run / "model.safetensors"),
        **task.described(),
        "features": {role: each.to_json() for role, each in features.items()},
        "widths": widths,
        "manifest": {"given": str(view.manifest.path), "absolute": str(view.manifest.path.resolve())},
        "cache": {"given": str(view.cache.root), "absolute": str(view.cache.root.resolve())},
        "versions": {package: version(package) for package in ("groupact", "torch", "numpy", "scikit-learn")},
        "rows": [asdict(row) for row in used],
    }
    run = RunFolder.claim(out, runs_folder / f"{head}-{backbone.partition('@')[0]}", described)
    handles = " and ".join(each.handle for each in features.values())
    log.info(f"Training {head} on {handles}: {partition.describe_splits(rows)}")
    if departures:
        log.info(f"This run departs from the paper:\n{bullet_list(departures, limit=100)}")
    try:
        with memory_errors_explained(where):
            history = fit(model.head, task, train_set, val_set, settings, seed, where, run.checkpoint)
    except InputError as error:
        if isinstance(error, Diverged) or not run.checkpoint.exists():
            run.abandon()
        raise

    metrics, predictions = _score(model, examples, where)
    table = [["id", "split", *task.prediction_columns]]
    for example, prediction in zip(examples, predictions, strict=True):
        table += [[example.id, example.split, *cells] for cells in task.prediction_rows(example, prediction)]
    run.finish(model.cpu(), asdict(history), table, metrics, guide.run if guide else None)
    return Run(run.path, head, task, metrics, history)


def evaluate(run_path: Path, view: CacheView, *, device: str | None = None, extract: bool | Consent = False) -> Metrics:
    """Score a finished run on a manifest, with the features that it was trained on. Nothing is fitted."""
    model = Model.load(run_path)
    return _score(model, held_out_examples(run_path, model, view, device, extract), pick_device(device))[0]


def held_out_examples(
    run_path: Path, model: Model, view: CacheView, device: str | None = None, extract: bool | Consent = False
) -> list[Example]:
    """The manifest's val and test videos that can measure a finished run."""
    run, column = RunFolder(run_path), model.task.column
    saved = run.settings()
    manifest, trained_splits = view.manifest.with_target(column, saved["target"]), model.settings.train_on.split("+")
    rows = [row for row in partition.usable_rows(manifest, column) if row.split not in trained_splits]
    sources = identities(view, rows, model.features["backbone"])
    rows = partition.held_out_from(list(map(partition.UsedRow.from_json, saved["rows"])), rows, sources)
    if not rows:
        raise InputError(f"{view.manifest.path} has no val or test rows with a {column} to evaluate.")

    truths = {row.id: model.task.truth_of(view.manifest, row) for row in rows}
    guide_path = run.guide_path if saved["guide_run"] else None
    if guide := Guide.for_kind(getattr(model.settings, "guide", None), guide_path, pick_device(device)):
        guide.refuse_if_seen(view, rows, sources)
    inputs = Inputs(view, rows, model.head.needs(model.settings), _consent(extract), device)
    features = inputs.gather(model.features)
    partition.check_origins(features.values(), rows, sources)
    examples = Loader(inputs, features, model.task, truths, guide.embed if guide else None).load()
    widths_of(examples, saved["widths"])
    model.task.warn(examples)
    model.head.check(examples)
    return examples


def _consent(extract: bool | Consent) -> Consent:
    return extract if callable(extract) else lambda _: extract


def _of_split(examples: Sequence[Example], split: str) -> list[Example]:
    return [example for example in examples if example.split == split]


def _prepare(model: Model, examples: Sequence[Example]) -> None:
    model.head.check(examples)
    for head in (model.head, model.baseline):
        head.prepare(_of_split(examples, "train"))
    if split := model.head.adapts_to:
        if not (members := _of_split(examples, split)):
            raise InputError(f"There is no {split} split to adapt to.")
        model.head.adapt([replace(each, target=np.zeros_like(each.target), truth=None) for each in members])


def _score(model: Model, examples: Sequence[Example], device: torch.device) -> tuple[Metrics, list[np.ndarray]]:
    """The metrics of `val` and `test`, and each example's prediction."""
    model.to(device)
    task, metrics, by_split = model.task, {}, {}
    for split in ("test", "val", "train"):
        if members := _of_split(examples, split):
            predictions = predict(model.head, members, device)
            by_split[split] = iter(predictions)
            if split != "train":
                metrics[split] = task.metrics(members, predictions)
            if split == model.head.adapts_to != "train":
                metrics[split]["transductive"] = True
            if split == "test":
                linear = predict(model.baseline, members, device)
                metrics[split] |= task.comparison(members, predictions, linear)
                metrics["baseline"] = task.metrics(members, linear)
    return metrics, [next(by_split[example.split]) for example in examples]
