"""A trained model at work on a manifest's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from heads.data import partition
from heads.data.examples import Example
from heads.data.inputs import Consent, Inputs, identities
from heads.data.loading import Loader, widths_of
from heads.data.roles import Needs
from heads.guides import Guide
from heads.model import Model
from heads.results.outcomes import Answer, Outcome
from heads.runs import RunFolder
from heads.trainer import predict
from pipeline.devices import pick_device
from pipeline.stages import with_weights


@dataclass(frozen=True)
class Trained:
    model: Model
    saved: Mapping[str, Any]  # the run's settings
    features: Mapping[str, FeatureSet]  # by role
    guide: Guide | None
    device: torch.device

    @classmethod
    def load(cls, run_path: Path, device: str | None = None) -> "Trained":
        run, where = RunFolder(run_path), pick_device(device)
        model, saved = Model.load(run_path).to(where), run.settings()
        guide_path = run.guide_path if saved["guide_run"] else None
        guide = Guide.for_kind(getattr(model.settings, "guide", None), guide_path, where)
        return cls(model, saved, model.features, guide, where)

    @property
    def needs(self) -> Needs:
        return self.model.head.needs(self.model.settings).joining(self.features)

    @property
    def features_read(self) -> dict[str, FeatureSet]:
        """Those that a video needs once training is over."""
        return {role: each for role, each in self.features.items() if not self.needs.roles[role].training_only}

    def with_weights(self, files: Sequence[Path], view: CacheView) -> "Trained":
        return replace(self, features=with_weights(self.features, files, view))

    def cached(self, view: CacheView, rows: Sequence[Row]) -> list[Row]:
        """Those whose inputs are all at hand."""
        gaps = {row.id for features in self.features_read.values() for row in view.missing(features, rows)}
        gaps |= view.sources.absent.keys() if self.needs.draw and self.needs.draw.from_video else set()
        return [row for row in rows if row.id not in gaps]

    def examples(
        self, view: CacheView, rows: Sequence[Row], truths: Mapping[str, Any], consent: Consent
    ) -> list[Example]:
        """Of rows outside training. `consent` is asked if an entry turns out to be damaged."""
        inputs = Inputs(view, rows, self.needs, consent, str(self.device))
        embed = self.guide.embed if self.guide else None
        examples = Loader(inputs, self.features_read, self.model.task, truths, embed).load()
        widths_of(examples, self.saved["widths"])
        self.model.task.warn(examples)
        self.model.head.check(examples)
        return examples

    def held_out(self, view: CacheView, consent: Consent) -> list[Example]:
        """The manifest's val and test videos that can measure this run."""
        task, trained_splits = self.model.task, self.model.settings.train_on.split("+")
        trained_splits += ["val"] * bool(self.saved["fold"])
        manifest = view.manifest.with_target(task.column, self.saved["target"])
        rows = [row for row in partition.usable_rows(manifest, task.column) if row.split not in trained_splits]
        sources = identities(view, rows, self.features["backbone"])
        rows = partition.held_out_from(list(map(partition.UsedRow.from_json, self.saved["rows"])), rows, sources)
        if not rows:
            raise InputError(f"{view.manifest.path} has no val or test rows with a {task.column} to evaluate.")
        truths = task.truths_of(view.manifest, rows)
        if self.guide:
            self.guide.refuse_if_seen(view, rows, sources)
        features = Inputs(view, rows, self.needs, consent, str(self.device)).gather(self.features)
        partition.warn_of_origins(features.values())
        return self.examples(view, rows, truths, consent)

    def outputs(self, examples: Sequence[Example]) -> Sequence[np.ndarray]:
        return predict(self.model.head, examples, self.device)

    def answer(self, video: Sequence[Example]) -> Answer:
        return self.model.task.answer(video, self.outputs(video))

    def outcomes(self, view: CacheView, examples: Sequence[Example], outputs: Sequence[np.ndarray]) -> list[Outcome]:
        """Of those that are not in training."""
        places = [place for place, each in enumerate(examples) if each.split != "train"]
        held_out, known = [examples[place] for place in places], view.sources.known
        frameless = [replace(each, stream=None) for each in held_out] if self.needs.draw else held_out
        linear = predict(self.model.baseline, frameless, self.device)
        outcomes = self.model.task.outcomes(held_out, [outputs[place] for place in places], linear)
        return [replace(each, content=known[each.id].key if each.id in known else None) for each in outcomes]
