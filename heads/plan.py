"""What a user asks `heads train` for, and one run of it."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cache.recipe import Source
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list
from data_manifests.options import flag
from heads import distributed
from heads.configuration import Choices
from heads.data import partition
from heads.data.examples import Example
from heads.data.inputs import Consent, Inputs
from heads.data.loading import Loader, widths_of
from heads.data.roles import backbone_roles
from heads.guides import Guide
from heads.model import Model
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.runs import History, Run, RunFolder
from heads.stepping import Diverged
from heads.tasks.table import TASKS
from heads.trained import Trained
from heads.trainer import fit
from pipeline.devices import pick_device, working_on
from pipeline.plugins import source_file
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
Claim = Callable[[Mapping[str, Any]], RunFolder]  # from a run's settings to its folder, which may be finished


@dataclass(frozen=True)
class Plan:
    view: CacheView
    head: str
    names: Mapping[str, str]  # of the features, by role
    options: Mapping[str, Any]
    preset: str | None
    target: str | None
    guide_run: Path | None
    seed: int
    seeds: int
    folds: int | None
    device: str | None
    consent: Consent
    with_report: bool

    @property
    def choices(self) -> Choices:
        return Choices.of(self.head, self.preset, self.options)

    def described(self, features: Mapping[str, FeatureSet] | None = None) -> dict[str, Any]:
        """The settings that a run shares with the others of its seeds and folds."""
        column, view = self.choices.head_type.task_type.column, self.view
        return {
            "head": self.head,
            "task": column,
            "target": self.target or column,
            "command": self._command(features or {}),
            "manifest": {"given": str(view.manifest.path), "absolute": str(view.manifest.path.resolve())},
            "cache": {"given": str(view.cache.root), "absolute": str(view.cache.root.resolve())},
        }

    def run(self, rows: list[Row], sources: Mapping[str, Source], seed: int, fold: int | None, claim: Claim) -> Run:
        """Train the head and the linear baseline on `train`, choose the epoch on `val`, then score `test` once."""
        trained, examples = self._prepared(rows, sources, seed, fold)
        model, folder = trained.model, distributed.on_first(lambda: claim(trained.saved))
        if finished := distributed.on_first(lambda: Run.load(folder.path) if folder.finished else None):
            return finished
        handles = " and ".join(each.handle for each in model.features.values())
        log.info(f"Training {self.head} on {handles}: {partition.describe_splits(rows)}, on {trained.device}")
        if departures := trained.saved["departures"]:
            log.info(f"This run departs from the paper:\n{bullet_list(departures, limit=100)}")
        sets = _of_split(examples, "train"), _of_split(examples, "val")
        try:
            with working_on(trained.device):
                history = fit(model.head, model.task, *sets, model.settings, seed, trained.device, folder.checkpoint)
                return distributed.on_first(lambda: self._finish(trained, examples, history, folder))
        except InputError as error:
            if not distributed.rank() and (isinstance(error, Diverged) or not folder.checkpoint.exists()):
                folder.abandon()
            raise

    def _finish(self, trained: Trained, examples: list[Example], history: History, folder: RunFolder) -> Run:
        model = trained.model.to(trained.device)
        outputs = trained.outputs(examples)
        table = [["id", "split", *model.task.prediction_columns]]
        for example, output in zip(examples, outputs, strict=True):
            table += [[example.id, example.split, *cells] for cells in model.task.prediction_rows(example, output)]
        outcomes = trained.outcomes(self.view, examples, outputs)
        folder.save_weights(model, trained.guide.run if trained.guide else None)
        run = Run(folder.path, folder.settings(), metrics_of(trained.saved, outcomes), outcomes, history)
        return folder.finish(run, table, lambda run: self.report(run, trained, examples))

    def report(self, run: Run, trained: Trained | None = None, examples: Sequence[Example] = ()) -> None:
        if self.with_report:
            from heads.reporting import Evidence, write_report  # matplotlib is slow to import

            write_report(run, Evidence(self.view, trained, examples))

    def _prepared(
        self, rows: list[Row], sources: Mapping[str, Source], seed: int, fold: int | None
    ) -> tuple[Trained, list[Example]]:
        """A model that lacks only its gradient steps, and all examples."""
        view, choices, device = self.view, self.choices, pick_device(self.device)
        head_type, asked, task_type = choices.head_type, choices.settings(), choices.head_type.task_type
        guide = Guide.for_kind(getattr(asked, "guide", None), self.guide_run, device)
        truths = task_type.truths_of(view.manifest, rows)
        used = [partition.UsedRow.of(row, task_type.remembered(truths[row.id]), sources[row.id]) for row in rows]
        task = task_type([row for row in used if row.split == "train"], asked)
        if guide:
            guide.refuse_if_seen(view, rows, sources)

        inputs = Inputs(view, rows, head_type.needs(asked).joining(self.names), self.consent, self.device, self.preset)
        features = inputs.gather({**self.names, "guide": guide.features} if guide else self.names)
        settings = choices.settings(features)
        partition.warn_of_origins(features.values())
        inputs = replace(inputs, needs=head_type.needs(settings).joining(self.names))
        examples = Loader(inputs, features, task, truths, guide.embed if guide else None).load()
        partition.refuse_twins(examples)
        task.warn(examples)
        widths = widths_of(examples)
        torch.manual_seed(seed)
        model = Model(head_type, settings, task, widths, features)
        if model.head.loads_backbone:
            restore_stage(features["backbone"]).check_current(view)
        _prepare(model, examples)
        saved = self.described(features) | {
            "network": choices.head,
            "options": asdict(settings),
            "preset": self.preset,
            "departures": choices.departures(features),
            "seed": seed,
            "fold": fold,
            "adapts_to": model.head.adapts_to,
            "guide_run": self.guide_run and view.cache.digests.of_weights(self.guide_run / "model.safetensors"),
            **task.described(),
            "typical_seconds": _typical_seconds(rows, examples),
            "features": {role: each.to_json() for role, each in features.items()},
            "widths": widths,
            "versions": {package: version(package) for package in ("groupact", "torch", "numpy", "scikit-learn")},
            "rows": [asdict(row) for row in used],
        }
        return Trained(model, saved, features, guide, device), examples

    def _command(self, features: Mapping[str, FeatureSet]) -> str:
        flags: dict[str, object] = {role: each.handle for role, each in features.items() if role in self.names}
        flags["backbone"] = "+".join(str(flags.pop(role, self.names[role])) for role in backbone_roles(self.names))
        flags |= {"guide_run": self.guide_run, "target": self.target, "preset": self.preset, "seed": self.seed}
        flags |= {"seeds": self.seeds > 1 and self.seeds, "folds": self.folds}
        words = [word for name, value in flags.items() if value for word in (flag(name), str(value))]
        words += [word for name, value in sorted(self.options.items()) for word in ("--set", f"{name}={value}")]
        head_type = self.choices.head_type
        if not head_type.__module__.startswith("heads.") and (plugin := source_file(head_type)):
            words += ["--plugin", str(plugin)]
        return self.view.command(shlex.join(["heads", "train", self.head, *words]))


def metrics_of(saved: Mapping[str, Any], outcomes: Sequence[Outcome]) -> Metrics:
    metrics = TASKS[saved["task"]].metrics(outcomes)
    if saved["adapts_to"] in metrics:
        metrics[saved["adapts_to"]]["transductive"] = True
    return metrics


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


def _typical_seconds(rows: Sequence[Row], examples: Sequence[Example]) -> float:
    """The training videos' median length. Rows lie evenly, so the last is as far from the end as the first is in."""
    starts = {row.id: row.start for row in rows}
    lengths = [
        each.times[[0, -1]].sum() / 2 - 2 * starts[each.id]
        for each in _of_split(examples, "train")
        if each.times is not None
    ]
    return round(max(0.0, float(np.median(lengths))), 2)
