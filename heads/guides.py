"""A trained segmenter or formation detector, whose last features give GOAT its queries and keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from cache.entry import Arrays
from cache.recipe import Source
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from heads.data import partition
from heads.data.examples import Example, collate
from heads.model import Model
from heads.runs import RunFolder
from pipeline.devices import working_on

TRAINED_WITH = {"formation": ("polygons", "formation"), "segmentation": ("segments", "mstcn")}  # column, and a head


@dataclass(frozen=True)
class Guide:
    run: RunFolder
    model: Model

    @classmethod
    def for_kind(cls, kind: str | None, path: Path | None, device: torch.device) -> "Guide | None":
        if kind not in TRAINED_WITH:
            if path:
                raise InputError("--guide-run goes with --guide formation or --guide segmentation.")
            return None
        column, example = TRAINED_WITH[kind]
        if not path:
            raise InputError(f"--guide {kind} needs --guide-run RUN. Make one with `heads train {example}`.")
        model = Model.load(path).to(device)
        if model.task.column != column or not hasattr(model.head, "embed") or len(model.features) > 1:
            raise InputError(f"{path} cannot be a {kind} guide. That takes a run such as `{example}`, without a guide.")
        return cls(RunFolder(path), model)

    @property
    def features(self) -> FeatureSet:
        return self.model.features["backbone"]

    def refuse_if_seen(self, view: CacheView, rows: Sequence[Row], sources: Mapping[str, Source]) -> None:
        used = [partition.UsedRow.from_json(row) for row in self.run.settings()["rows"]]
        forbidden = {"test": ("train", "val", self.model.head.adapts_to), "val": ("train",)}  # our split: the guide's
        for known in (sources, {**sources, **view.sources_of(self.features)}):  # imports are known by their arrays
            for split, theirs in forbidden.items():
                seen = [row.source for row in used if row.split in theirs]
                problem = f"The guide {self.run.path} was trained or chosen on some of this manifest's {split} videos"
                partition.refuse_seen([row for row in rows if row.split == split], known, seen, problem)

    @torch.no_grad()
    def embed(self, arrays: Arrays) -> Arrays:
        """From an entry of the guide's own backbone, a vector for each of its rows."""
        head, times = self.model.head, arrays["times"]
        held = head.needs(self.model.settings).hold({"backbone": arrays})
        batch = {name: torch.from_numpy(array)[None] for name, array in arrays.items() if name != "times"}
        batch |= collate([Example("", "", None, np.zeros(len(times), int), held)])
        with working_on(device := head.get_buffer("has_trained").device):
            features = head.embed({name: tensor.to(device) for name, tensor in batch.items()})  # type: ignore[operator]
        return {"features": features.cpu().numpy(), "times": times}
