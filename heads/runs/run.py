"""A finished run's results, which need neither its model nor its data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from cache.files import read_json
from data_manifests import InputError
from heads.results.intervals import MIN_VIDEOS_FOR_INTERVAL, Metrics
from heads.results.margins import margins_of, score_errors
from heads.results.outcomes import Outcome
from heads.results.wording import TextTable
from heads.runs.description import FORMAT_VERSION, Description, Trial, best_of
from heads.runs.folder import History, RunFolder
from heads.runs.migration import outcomes_from_format_1
from heads.runs.verdict import cautions, verdict_on
from heads.tasks import Task
from heads.tasks.classes import listed
from heads.tasks.table import TASKS


@dataclass(frozen=True)
class Run:
    """One of several seeds or folds has `members`, each a run of its own."""

    path: Path
    description: Description
    metrics: Metrics
    outcomes: list[Outcome]
    history: History = field(default_factory=History)

    @classmethod
    def load(cls, path: str | Path) -> "Run":
        folder = RunFolder(Path(path))
        description = folder.description
        folder.require_finished()
        try:
            metrics = read_json(folder.path / "metrics.json")
            saved = read_json(folder.path / "outcomes.json")
            history = History(**read_json(folder.path / "history.json"))
            if folder.format_version == FORMAT_VERSION:
                outcomes = [Outcome(**each) for each in saved]
            else:
                outcomes = outcomes_from_format_1(saved, description)
                metrics = metrics_of(description, outcomes)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"A file of the run {path} is missing or damaged ({error}). Train it again.") from None
        return cls(folder.path, description, metrics, outcomes, history)

    @property
    def head(self) -> str:
        return self.description.head

    @property
    def task(self) -> type[Task]:
        return TASKS[self.description.task]

    @property
    def members(self) -> list[Path]:
        return [self.path / Path(name).name for name in self.description.members]

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def has_learnt(self) -> bool:
        """Whether its network's attention means anything: steps improved on its start, and it beats chance."""
        if self.history.chosen_epoch == 0 or self.history.trust == 0:
            return False
        return self._may_beat_chance(self.metrics.get("test"))

    @property
    def baseline_has_learnt(self) -> bool:
        return self._may_beat_chance(self.metrics.get("test", {}) | self.metrics.get("baseline", {}))

    def _may_beat_chance(self, test: dict[str, Any] | None) -> bool:
        """It clearly does, or there are too few test videos to tell."""
        return not test or test["videos"] < MIN_VIDEOS_FOR_INTERVAL or self.task.is_clearly_above_chance(test)

    def cautions(self) -> list[str]:
        return cautions(self.head, self.task, self.metrics)

    def tables(self) -> list[TextTable]:
        tables = self.task.tables(self.head, self.metrics)
        if trials := self.description.trials:
            tables.append(_table_of_trials(trials, self.task.error_name))
        return tables

    def margins(self) -> dict[str, float]:
        """Of a predicted score. Format 1 kept no left-out errors."""
        return self.history.margins or margins_of([], score_errors(self.outcomes))

    def verdict(self) -> list[str]:
        """What the metrics come to, in sentences."""
        lines = verdict_on(self.head, self.task, self.metrics) + self.history.limits + self.history.remarks
        if self.description.background:
            lines.append(f"Edit and F1 leave out {listed(self.description.background)}; --background names others.")
        if (split := self.description.adapts_to) in ("val", "test"):
            lines.append(f"This run is transductive: it saw the {split} videos, without their labels, in training.")
        if folds := self.description.folds:
            lines.append(f"Each of {folds} folds was held out in turn, so every video in them is tested once.")
        if self.members:
            return [*lines, f"Each metric is the mean of {len(self.members)} runs, +/- their standard deviation."]
        return lines + self._on_training()

    def _on_training(self) -> list[str]:
        history = self.history
        if not history.losses:
            return []
        if not history.val_errors:
            return ["No val split was held out, so the last epoch was kept."]
        lines = [f"Epoch {history.chosen_epoch} of {len(history.losses)} was chosen on val."]
        if history.chosen_epoch == 0:
            lines.append("Training did not improve on the starting point.")
        if history.diverged_in:
            lines.append(f"Training diverged in epoch {history.diverged_in}, and ended there. Try a lower --lr.")
        return lines


def _table_of_trials(by_fold: Sequence[Sequence[Trial]], error_name: str) -> TextTable:
    table = [[*by_fold[0][0].options, f"{error_name} on inner folds", "chosen"]]
    for trials in zip(*by_fold, strict=True):
        errors = [trial.error for trial in trials if trial.error is not None]
        wins = sum(trial is best_of(own) for trial, own in zip(trials, by_fold, strict=True))
        chosen = f"in {wins} of {len(by_fold)} folds" if len(by_fold) > 1 else "yes"
        error = f"{fmean(errors):.4g}" if len(errors) == len(trials) else "diverged"
        table.append([*map(str, trials[0].options.values()), error, chosen if wins else ""])
    return table


def metrics_of(description: Description, outcomes: Sequence[Outcome]) -> Metrics:
    metrics = TASKS[description.task].measure(outcomes)
    if description.adapts_to in metrics:
        metrics[description.adapts_to]["transductive"] = True
    return metrics
