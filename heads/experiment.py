"""Training and evaluation from Python: from a manifest's view of the cache to a run folder and its metrics."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError
from data_manifests.errors import bullet_list
from heads.configuration import Choices
from heads.data import partition
from heads.data.examples import Example
from heads.data.inputs import Consent, Inputs, require_sources
from heads.data.loading import load_examples
from heads.model import Model
from heads.runs import RunFolder
from heads.tasks import Metrics, Task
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
    choices = Choices(head, preset, options or {})
    head_type, asked = choices.head_type, choices.settings()  # a bad value is found before any extraction
    if out and (out.is_file() or RunFolder(out).finished):
        raise RunFolder(out).taken()
    column, where, sources = head_type.task_type.column, pick_device(device), view.sources.known
    rows = partition.usable_rows(view.manifest.with_target(column, target or column), column)
    require_sources(view, rows)
    rows = partition.with_splits(rows, sources, column, asked.train_on == "train+val")
    used = [partition.UsedRow.of(row, column, sources[row.id]) for row in rows]
    task = head_type.task_type([row for row in used if row.split == "train"])

    inputs = Inputs(view, rows, head_type.needs(asked), _consent(extract), device, preset)
    features = inputs.gather({"backbone": backbone, "actors": actors, "flow": flow})
    settings, departures = choices.settings(features), choices.departures(features)
    partition.check_origins(features.values(), rows, sources)
    examples = load_examples(replace(inputs, needs=head_type.needs(settings)), features, task)
    partition.refuse_twins(examples)
    task.warn(examples)
    train_set, val_set = _of_split(examples, "train"), _of_split(examples, "val")
    widths = {name: array.shape[-1] for name, array in examples[0].inputs.items() if array.dtype.kind == "f"}
    torch.manual_seed(seed)
    model = Model(head_type, settings, task, widths, features)
    model.head.check(examples)
    if model.head.loads_backbone:
        restore_stage(features["backbone"]).check_current(view.cache)
    model.head.prepare(train_set)
    model.baseline.prepare(train_set)

    described = {
        "head": head,
        "options": asdict(settings),
        "preset": preset,
        "departures": departures,
        "seed": seed,
        "target": target or column,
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
    table = [(each.id, each.split, each.truth, predictions[each.id]) for each in examples]
    run.finish(model.cpu(), asdict(history), table, metrics)
    return Run(run.path, head, task, metrics, history)


def evaluate(run_path: Path, view: CacheView, *, device: str | None = None, extract: bool | Consent = False) -> Metrics:
    """Score a finished run on a manifest, with the features that it was trained on. Nothing is fitted."""
    model = Model.load(run_path)
    return _score(model, held_out_examples(run_path, model, view, device, extract), pick_device(device))[0]


def held_out_examples(
    run_path: Path, model: Model, view: CacheView, device: str | None = None, extract: bool | Consent = False
) -> list[Example]:
    """The manifest's val and test videos that can measure a finished run."""
    saved, column, sources = RunFolder(run_path).settings(), model.task.column, view.sources.known
    manifest, trained_splits = view.manifest.with_target(column, saved["target"]), model.settings.train_on.split("+")
    rows = [row for row in partition.usable_rows(manifest, column) if row.split not in trained_splits]
    require_sources(view, rows)
    rows = partition.held_out_from(list(map(partition.UsedRow.from_json, saved["rows"])), rows, sources)
    if not rows:
        raise InputError(f"{view.manifest.path} has no val or test rows with a {column} to evaluate.")

    inputs = Inputs(view, rows, model.head.needs(model.settings), _consent(extract), device)
    features: Mapping[str, FeatureSet] = inputs.gather(model.features)
    partition.check_origins(features.values(), rows, sources)
    examples = load_examples(inputs, features, model.task)
    model.task.warn(examples)
    model.head.check(examples)
    return examples


def _consent(extract: bool | Consent) -> Consent:
    return extract if callable(extract) else lambda _: extract


def _of_split(examples: Sequence[Example], split: str) -> list[Example]:
    return [example for example in examples if example.split == split]


def _score(model: Model, examples: Sequence[Example], device: torch.device) -> tuple[Metrics, dict[str, float | str]]:
    """The metrics of `val` and `test`, and each example's prediction."""
    model.to(device)
    task, metrics, by_id = model.task, {}, dict[str, float | str]()
    for split in ("test", "val", "train"):
        if members := _of_split(examples, split):
            predictions = predict(model.head, members, device)
            by_id |= {each.id: task.decode(value) for each, value in zip(members, predictions, strict=True)}
            if split != "train":
                metrics[split] = task.metrics(members, predictions)
            if split == "test":
                linear = predict(model.baseline, [replace(each, stream=None) for each in members], device)
                metrics[split] |= task.comparison(members, predictions, linear)
                metrics["baseline"] = task.metrics(members, linear)
    return metrics, by_id
