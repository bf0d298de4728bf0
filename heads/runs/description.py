"""All that decides a run. `settings.json` holds it, resuming compares it, and whatever uses the run reads it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cache.store import FeatureSet
from heads.data.used_rows import UsedRow

FORMAT_VERSION = 2  # of the whole run folder; migration.py reads format 1


@dataclass(frozen=True)
class Location:
    given: str  # as it was typed
    absolute: str

    @classmethod
    def of(cls, path: Path) -> "Location":
        return cls(str(path), str(path.resolve()))

    def found(self) -> Path | None:
        """The path as typed comes first, so that a copied project reads its own files."""
        return next((path for path in (Path(self.given), Path(self.absolute)) if path.exists()), None)


@dataclass(frozen=True)
class Trial:
    options: dict[str, Any]
    error: float | None  # the task's, on inner folds; None if training diverged


def best_of(trials: Sequence[Trial]) -> Trial:
    return min(trials, key=lambda trial: math.inf if trial.error is None else trial.error)


@dataclass(frozen=True)
class Description:
    head: str  # as the user named it
    network: str  # its key in HEADS; for `goat`, the regressor's
    options: dict[str, Any]  # all of that head's settings
    preset: str | None
    departures: list[str]  # from the preset's paper
    seed: int
    fold: int | None  # counted from 1, if it is one of several

    task: str  # its key in TASKS
    target: str  # the manifest's column
    features: dict[str, FeatureSet]  # by role
    guide_run: str | None  # the checksum of the guide's weights
    rows: list[UsedRow]

    command: str
    manifest: Location
    cache: Location
    versions: dict[str, str]  # of the libraries

    # What follows from the above, kept so that a run can be used without its training data.
    widths: dict[str, int]  # the last axis of each held input
    typical_seconds: float  # the training videos' median length
    adapts_to: str | None  # the split that it saw without labels
    labels: list[str] = field(default_factory=list)
    background: list[str] = field(default_factory=list)
    training_range: list[float] | None = None  # the lowest and the highest score
    keeps_outliers: bool = False
    trials: list[list[Trial]] = field(default_factory=list)  # of `--try`: for each fold, or else once
    averages_denser_sets: bool = True  # in `a+b`
    code: str | None = None  # a key for the text of a user's own head, so that no run resumes across an edit

    # Of a series, whose other fields are its first member's. With folds, each row's split is the fold that tests it.
    members: list[str] = field(default_factory=list)  # their folders' names
    seeds: int = 1
    folds: int | None = None

    def rows_of(self, *splits: str | None) -> list[UsedRow]:
        return [row for row in self.rows if row.split in splits]

    def to_json(self) -> dict[str, Any]:
        saved = {"format_version": FORMAT_VERSION, **vars(self)}
        saved |= {"manifest": vars(self.manifest), "cache": vars(self.cache)}
        saved["features"] = {role: each.to_json() for role, each in self.features.items()}
        saved["trials"] = [list(map(vars, own)) for own in self.trials]
        del saved["rows"]  # they go last, where they are in nobody's way
        return saved | {"rows": [row.to_json() for row in self.rows]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Description":
        fields = {name: value for name, value in saved.items() if name != "format_version"}
        fields |= {"manifest": Location(**saved["manifest"]), "cache": Location(**saved["cache"])}
        fields["features"] = {role: FeatureSet.from_json(each) for role, each in saved["features"].items()}
        fields["rows"] = list(map(UsedRow.from_json, saved["rows"]))
        fields["trials"] = [[Trial(**each) for each in own] for own in saved.get("trials", [])]
        return cls(**fields)
