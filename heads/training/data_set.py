"""A request's rows, split and loaded once for all of its seeds and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cache.recipe import Source
from cache.store import FeatureSet
from data_manifests import InputError, Row
from heads.data import partition
from heads.data.inputs import Inputs, identities, warn_of_origins
from heads.data.kinship import Kinship, named_part_of
from heads.data.loading import LoadedRow
from heads.data.twins import sketch_of
from heads.data.used_rows import UsedRow
from heads.runs.leaks import refuse_seen_by_guide
from heads.runs.loading import RowLoader
from heads.runs.model import Model
from heads.training.request import Request
from pipeline.copies.fingerprinting import take_missing_fingerprints


@dataclass(frozen=True)
class DataSet:
    parts: list[list[Row]]  # the rows with their splits: for each fold, or else once
    features: dict[str, FeatureSet]  # by role
    guide: Model | None
    # The rest are by id.
    sources: Mapping[str, Source]
    truths: Mapping[str, Any]
    units: Mapping[str, str]
    loaded: Mapping[str, LoadedRow]
    sketches: Mapping[str, np.ndarray]


def load_data_set(request: Request) -> DataSet:
    """All that can be refused without the features is refused before they are extracted."""
    view = request.view
    task = request.choices.head_type.task_type
    rows = partition.usable_rows(view.manifest.with_target(task.column, request.target or task.column), task.column)
    if not request.keep_outliers:
        task.refuse_outliers(rows)
    truths = task.truths_of(view.manifest, rows)
    guide = _guide_of(request)
    sources = identities(view, rows, request.names["backbone"])
    take_missing_fingerprints(view, rows)
    kinship = Kinship.of([sources[row.id] for row in rows], [view.cache.fingerprints])
    for row in rows:
        if row.id not in view.sources.known or row.id in view.sources.absent:
            kinship.add_alias(sources[row.id], named_part_of(row))

    parts = _split(request, rows, sources, truths, kinship, guide)
    features, loaded = _load(request, parts, guide)
    sketches = {id: sketch_of(each.example.inputs["mean"]) for id, each in loaded.items()}
    if kinship.add_twins([(sources[id], sketch) for id, sketch in sketches.items()], features["backbone"].imported):
        parts = _split(request, rows, sources, truths, kinship, guide)
        features, loaded = _load(request, parts, guide)
    task.warn_of_repeats(kinship.repeats(rows, sources))
    partition.tell_of_splits(rows, parts)
    warn_of_origins(features)
    return DataSet(parts, features, guide, sources, truths, kinship.units(rows, sources), loaded, sketches)


def _split(
    request: Request,
    rows: list[Row],
    sources: Mapping[str, Source],
    truths: Mapping[str, Any],
    kinship: Kinship,
    guide: Model | None,
) -> list[list[Row]]:
    task = request.choices.head_type.task_type
    settings = request.choices.settings()
    # Every head gets the same val, also one without epochs to choose, so that all learn from the same videos.
    parts = partition.split_rows(rows, sources, kinship, task.column, request.folds, settings.train_on == "train")
    task.refuse_contradictions(kinship.repeats(rows, sources))
    for part in parts:  # a task refuses a training set that nothing can be learnt from
        train = [row for row in part if row.split == "train"]
        task([UsedRow.of(row, task.remembered(truths[row.id]), sources[row.id]) for row in train], settings)
    if guide:
        refuse_seen_by_guide(guide.description, request.view, parts, sources)
    return parts


def _load(
    request: Request, parts: Sequence[Sequence[Row]], guide: Model | None
) -> tuple[dict[str, FeatureSet], dict[str, LoadedRow]]:
    """A row that trains in any fold gets what training needs."""
    choices = request.choices
    head_type = request.choices.head_type
    splits = ("train", "val") if request.tries else ("train",)  # inner folds train on val too
    training = {row.id for part in parts for row in part if row.split in splits}
    rows = [replace(row, split="train") if row.id in training else row for row in parts[0]]
    needs = head_type.needs(choices.settings()).joining(request.names)
    inputs = Inputs(request.view, rows, needs, request.extract, request.device, choices.preset)
    wanted: dict[str, str | FeatureSet] = dict(request.names)
    for role, kind in needs.roles.items():
        if guide and kind.guide_run:
            wanted[role] = guide.features["backbone"]
    features = inputs.gather(wanted)
    settings = choices.settings(features)
    inputs = replace(inputs, needs=head_type.needs(settings).joining(request.names))
    return features, RowLoader(head_type, settings, inputs, features, guide).load()


def _guide_of(request: Request) -> Model | None:
    """The trained run whose last features are one of the head's inputs."""
    roles = request.choices.head_type.needs(request.choices.settings()).roles
    wanted = next((kind.guide_run for kind in roles.values() if kind.guide_run), None)
    path = request.guide_run
    if not wanted:
        if path:
            raise InputError("--guide-run goes with --guide formation or --guide segmentation.")
        return None
    if not path:
        raise InputError(f"This guide needs --guide-run RUN. Make one with `heads train {wanted.example}`.")
    guide = Model.load(path, request.device)
    if guide.task.column != wanted.task or not hasattr(guide.head, "embed") or len(guide.features) > 1:
        raise InputError(f"{path} cannot be this guide. That takes a run such as `{wanted.example}`, without a guide.")
    return guide
