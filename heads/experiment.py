"""Training and evaluation from Python: from a manifest's view of the cache to a run folder and its metrics."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cache.recipe import Source
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError
from data_manifests.errors import bullet_list
from heads import partition
from heads.examples import Example
from heads.inputs import Consent, Inputs, require_sources
from heads.models import HEADS
from heads.models.base import Head, Preset, Training
from heads.runs import RunFolder
from heads.tasks import Metrics
from heads.trainer import History, fit, predict
from pipeline.devices import memory_errors_explained, pick_device

log = logging.getLogger("groupact")
RUNS = Path("runs")


@dataclass(frozen=True)
class Run:
    path: Path
    head: str
    metrics: Metrics
    history: History


def train(
    view: CacheView,
    head: str,
    backbone: str,
    *,
    actors: str = "actors",
    out: Path | None = None,
    runs_folder: Path = RUNS,
    preset: str | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    extract: bool | Consent = False,
) -> Run:
    """Train a head and the linear baseline on `train`, choose the epoch on `val`, then score `test` once."""
    head_type, options = _head_type(head), options or {}
    head_type.settings_type.check_names(options, head)
    if preset is not None and preset not in head_type.preset_names:
        raise InputError(
            f"{head} has no preset {preset!r}. Its presets: {', '.join(head_type.preset_names) or 'none'}."
        )
    if preset is None:
        head_type.settings_type(**options)  # a bad value is found before any extraction
    if out and (out.is_file() or RunFolder(out).finished):
        raise RunFolder(out).taken()
    task, where, sources = head_type.task, pick_device(device), view.sources.known
    rows = partition.usable_rows(view.manifest, task.column)
    require_sources(view, rows)
    rows = partition.with_splits(rows, sources)
    train_targets = [getattr(row, task.column) for row in rows if row.split == "train"]
    task.check_targets(train_targets)

    inputs, names = Inputs(view, rows, _consent(extract), device), {"backbone": backbone, "actors": actors}
    features = inputs.gather({role: names[role] for role in head_type.roles})
    settings, departures = _configure(head_type, preset, options, features)
    partition.check_origins(features.values(), rows, sources)
    examples = inputs.load(features, task.column, head_type.max_rows)
    partition.refuse_twins(examples)
    train_set, val_set = _of_split(examples, "train"), _of_split(examples, "val")
    widths = {name: array.shape[-1] for name, array in examples[0].inputs.items() if array.dtype.kind == "f"}
    torch.manual_seed(seed)
    trained, baseline = _build(head_type, settings, widths)
    trained.check(examples)
    trained.prepare(train_set)
    baseline.prepare(train_set)

    described = {
        "head": head,
        "options": asdict(settings),
        "preset": preset,
        "departures": departures,
        "seed": seed,
        "features": {role: each.to_json() for role, each in features.items()},
        "widths": widths,
        "manifest": {"given": str(view.manifest.path), "absolute": str(view.manifest.path.resolve())},
        "cache": {"given": str(view.cache.root), "absolute": str(view.cache.root.resolve())},
        "versions": {package: version(package) for package in ("groupact", "torch", "numpy", "scikit-learn")},
        "rows": [
            asdict(partition.UsedRow(row.id, each.split, each.target, row.group, sources[row.id]))
            for row, each in zip(rows, examples, strict=True)
        ],
    }
    run = RunFolder.claim(out, runs_folder / f"{head}-{features['backbone'].name}", described)
    handles = " and ".join(each.handle for each in features.values())
    log.info(f"Training {head} on {handles}: {partition.describe_splits(rows)}")
    if departures:
        log.info(f"This run departs from the paper:\n{bullet_list(departures, limit=100)}")
    try:
        with memory_errors_explained(where):
            history = fit(trained, train_set, val_set, settings, seed, where, run.checkpoint)
    except InputError:
        run.abandon()
        raise

    metrics, predictions = _score(trained, baseline, examples, train_targets, where)
    table = [(each.id, each.split, each.target, predictions[each.id]) for each in examples]
    run.finish(_bundle(trained, baseline).cpu(), asdict(history), table, metrics)
    return Run(run.path, head, metrics, history)


def evaluate(run_path: Path, view: CacheView, *, device: str | None = None, extract: bool | Consent = False) -> Metrics:
    """Score a finished run on a manifest, with the features that it was trained on. Nothing is fitted."""
    run = RunFolder(run_path)
    saved = run.settings()
    head_type, where, sources = _head_type(saved["head"]), pick_device(device), view.sources.known
    trained, baseline = _build(head_type, head_type.settings_type(**saved["options"]), saved["widths"])
    run.load_weights(_bundle(trained, baseline))

    column = head_type.task.column
    used = [partition.UsedRow(**{**row, "source": Source(**row["source"])}) for row in saved["rows"]]
    rows = [row for row in partition.usable_rows(view.manifest, column) if row.split != "train"]
    require_sources(view, rows)
    rows = partition.held_out_from(used, rows, sources)
    if not rows:
        raise InputError(f"{view.manifest.path} has no val or test rows with a {column} to evaluate.")

    inputs = Inputs(view, rows, _consent(extract), device)
    features = inputs.gather({role: FeatureSet.from_json(each) for role, each in saved["features"].items()})
    partition.check_origins(features.values(), rows, sources)
    examples = inputs.load(features, column, head_type.max_rows)
    trained.check(examples)
    return _score(trained, baseline, examples, [row.target for row in used if row.split == "train"], where)[0]


def _head_type(name: str) -> type[Head]:
    if name not in HEADS:
        raise InputError(f"There is no head {name!r}. Choose from: {', '.join(HEADS)}.")
    return HEADS[name]


def _consent(extract: bool | Consent) -> Consent:
    return extract if callable(extract) else lambda _: extract


def _configure(
    head_type: type[Head], preset_name: str | None, options: Mapping[str, Any], features: Mapping[str, FeatureSet]
) -> tuple[Training, list[str]]:
    preset = head_type.preset(preset_name, features) if preset_name else Preset({}, [])
    settings = head_type.settings_type(**{**preset.values, **options})
    if not preset_name:
        return settings, []
    paper = asdict(head_type.settings_type(**preset.values))
    changed = {name: value for name, value in asdict(settings).items() if value != paper[name]}
    # A departure that names the setting which undoes it no longer holds once that is set.
    kept = [
        line for line in preset.departures if not any(f"{name}={value})" in line for name, value in changed.items())
    ]
    return settings, kept + [f"{name} is {value}; the preset has {paper[name]}" for name, value in changed.items()]


def _build(head_type: type[Head], settings: Training, widths: Mapping[str, int]) -> tuple[Head, Head]:
    baseline_type = HEADS[head_type.task.baseline]
    return head_type(settings, widths), baseline_type(baseline_type.settings_type(), widths)


def _bundle(head: Head, baseline: Head) -> torch.nn.Module:
    return torch.nn.ModuleDict({"head": head, "baseline": baseline})


def _of_split(examples: Sequence[Example], split: str) -> list[Example]:
    return [example for example in examples if example.split == split]


def _score(
    head: Head, baseline: Head, examples: Sequence[Example], train_targets: list, device: torch.device
) -> tuple[Metrics, dict[str, float]]:
    """The metrics of `val` and `test`, and each example's prediction."""
    _bundle(head, baseline).to(device)
    task, metrics, by_id = head.task, {}, dict[str, float]()
    for split in ("test", "val", "train"):
        if members := _of_split(examples, split):
            predictions = predict(head, members, device)
            by_id |= {each.id: float(str(np.float32(value))) for each, value in zip(members, predictions, strict=True)}
            if split != "train":
                metrics[split] = task.metrics(members, predictions)
            if split == "test":
                linear = predict(baseline, members, device)
                metrics[split] |= task.comparison(members, predictions, linear, train_targets)
                metrics["baseline"] = task.metrics(members, linear)
    return metrics, by_id
