"""Runs of format 1, as they would be in today's format. Their folders are never changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cache.files import read_json
from data_manifests.segments import Segment
from heads.data.kinship import Kinship
from heads.results.outcomes import Outcome
from heads.runs.description import Description
from heads.tasks.segment_metrics import segment_statistics

RENAMED_FIELDS = {"tally": "statistics", "baseline_tally": "baseline_statistics"}  # of an outcome
NEW_TENSORS = (".within.", ".calibration.", "trust")  # as they are before fitting, these change no prediction


def settings_from_format_1(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    if "members" in saved:  # a series had only some of its members' fields
        first = read_json(folder / Path(saved["members"][0]).name / "settings.json")
        own = {name: value for name, value in saved.items() if name != "rows_key"}
        saved = first | own | {"fold": None}
    options = saved["options"]
    if "linear_start" in options:  # it began from the baseline, and its trust was fixed
        options = options | {"start": "linear", "trust": 0.25 if saved["task"] == "label" else 1.0}
    return saved | {"options": options, "averages_denser_sets": False}


def outcomes_from_format_1(saved: Sequence[dict[str, Any]], description: Description) -> list[Outcome]:
    """They knew neither their unit nor their fold, and segments were scored only at the rows' centres."""
    units = Kinship().units(description.rows, {row.id: row.source for row in description.rows})
    migrated = []
    for fields in saved:
        outcome = Outcome(**{RENAMED_FIELDS.get(name, name): value for name, value in fields.items()})
        fold = int(outcome.run.split("-")[1]) if description.folds else description.fold
        outcome = replace(outcome, unit=units[outcome.id], fold=fold if outcome.split == "test" else None)
        if description.task == "segments":
            truth, answer, baseline = (
                [Segment(**each) for each in segments]
                for segments in (outcome.truth, outcome.answer["segments"], outcome.baseline_answer["segments"])
            )
            outcome = replace(
                outcome,
                statistics=segment_statistics(truth, answer, description.background),
                baseline_statistics=segment_statistics(truth, baseline, description.background),
            )
        migrated.append(outcome)
    return migrated


def tensors_from_format_1(
    saved: Mapping[str, torch.Tensor], unfitted: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """A linear classifier had one slope for all classes, its `sharpness`."""
    tensors = {name: each for name, each in unfitted.items() if any(part in name for part in NEW_TENSORS)}
    for name, tensor in saved.items():
        slope = name.removesuffix("sharpness") + "calibration.slope"
        if name.endswith(".sharpness") and slope in unfitted:
            tensors[slope] = tensor.expand_as(unfitted[slope])
        else:
            tensors[name] = tensor
    return tensors
