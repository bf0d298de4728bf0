"""The run folder. `metrics.json` is written last, and marks a run as finished."""

import itertools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from cache import DEFAULT_CACHE
from cache.files import TEMPORARY, file_names, read_json, sweep_temporaries, write_bytes, write_json
from data_manifests import DEFAULT_MANIFEST, InputError
from data_manifests.table import as_csv
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.tasks import Task
from heads.tasks.table import TASKS

FORMAT_VERSION = 1
CLAIMING_SECONDS = 1.0


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # of epochs 1, 2, ...
    val_errors: list[float] = field(default_factory=list)  # of epochs 0 (untrained), 1, ...
    chosen_epoch: int = 0


@dataclass(frozen=True)
class Run:
    """A finished run's results. One of several seeds or folds has `members`, each a run of its own."""

    path: Path
    settings: dict[str, Any]
    metrics: Metrics
    outcomes: list[Outcome]
    history: History = field(default_factory=History)

    @classmethod
    def load(cls, path: str | Path) -> "Run":
        folder = RunFolder(Path(path))
        settings = folder.settings()
        folder.require_finished()
        try:
            metrics, outcomes, history = (
                read_json(folder.path / f"{name}.json") for name in ("metrics", "outcomes", "history")
            )
            return cls(folder.path, settings, metrics, [Outcome(**each) for each in outcomes], History(**history))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"A file of the run {path} is missing or damaged ({error}). Train it again.") from None

    @property
    def head(self) -> str:
        return self.settings["head"]

    @property
    def task(self) -> type[Task]:
        return TASKS[self.settings["task"]]

    @property
    def members(self) -> list[Path]:
        return [self.path / Path(name).name for name in self.settings.get("members", [])]

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def verdict(self) -> list[str]:
        """What the figures come to, in sentences."""
        lines, history = self.task.verdict(self.settings, self.metrics), self.history
        for split in (split for split in ("val", "test") if self.metrics.get(split, {}).get("transductive")):
            lines.append(f"This run is transductive: it saw the {split} videos, without their labels, in training.")
        if folds := self.settings.get("folds"):
            lines.append(
                f"`test` is the held-out fold of each of {folds} folds, so every video in them is tested once."
            )
        if self.members:
            lines.append(f"Each figure is the mean of {len(self.members)} runs, +/- their standard deviation.")
        elif history.val_errors and history.losses:
            untrained = " Training did not improve on the starting point." if history.chosen_epoch == 0 else ""
            lines.append(f"Epoch {history.chosen_epoch} of {len(history.losses)} was chosen on val.{untrained}")
        elif history.losses:
            lines.append("No val split was held out, so the last epoch was kept.")
        return lines


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def claim(cls, out: Path | None, default_stem: Path, settings: Mapping[str, Any]) -> "RunFolder":
        """A new folder for these settings, or the unfinished one that they started."""
        numbered = (default_stem.with_name(f"{default_stem.name}-{number}") for number in itertools.count(1))
        for run in map(cls, [out] if out else numbered):
            try:
                run.path.mkdir(parents=True)
            except FileExistsError:
                if run._is_bare and not out:
                    time.sleep(CLAIMING_SECONDS)  # it is another process's, or else was left by a kill
                if not run.finished and run.was_started_with(settings):
                    return run
                if not run._is_bare:
                    continue
            write_json(run._settings_file, _as_saved(settings))
            return run
        raise run.taken()

    def was_started_with(self, settings: Mapping[str, Any]) -> bool:
        return self._settings_file.is_file() and self.settings() == _as_saved(settings)

    def taken(self) -> InputError:
        held = "a finished run" if self.finished else "other files, or an unfinished run with other settings"
        return InputError(
            f"{self.path} holds {held}, which will not be overwritten. Choose another --out, or delete it."
        )

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").exists()

    @property
    def _is_bare(self) -> bool:
        return self.path.is_dir() and all(map(TEMPORARY.fullmatch, file_names(self.path)))

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def guide_path(self) -> Path:
        return self.path / "guide"

    @property
    def _settings_file(self) -> Path:
        return self.path / "settings.json"

    def settings(self) -> dict[str, Any]:
        try:
            settings = read_json(self._settings_file)
            newer = settings["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} is not a run folder: it has no readable settings.json.") from None
        if newer:
            raise InputError(f"{self.path} was written by a newer groupact. Upgrade to read it.")
        return settings

    def locate(self, manifest: Path | None, cache: Path | None) -> tuple[Path, Path]:
        """The run's own, unless given. The path as typed comes first, so that a copied project reads its own files."""

        def own(name: str, default: Path) -> Path:
            saved = self.settings()[name]
            return next((Path(saved[form]) for form in ("given", "absolute") if Path(saved[form]).exists()), default)

        return manifest or own("manifest", DEFAULT_MANIFEST), cache or own("cache", DEFAULT_CACHE)

    def abandon(self) -> None:
        """Remove an unfinished run that its settings can never finish."""
        for file in (self.checkpoint, self._settings_file):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def require_finished(self) -> None:
        if not self.finished:
            raise InputError(f"{self.path} is unfinished. Repeat the `heads train` command that started it.")

    def load_weights(self, models: torch.nn.Module) -> None:
        self.require_finished()
        try:
            models.load_state_dict(safetensors.torch.load_file(self.path / "model.safetensors"))
        except (OSError, RuntimeError, safetensors.SafetensorError):
            raise InputError(f"{self.path / 'model.safetensors'} is missing, damaged or from another run.") from None

    def save_weights(self, models: torch.nn.Module, guide: "RunFolder | None") -> None:
        """A guide run is copied in, so that this one stands alone."""
        if guide:
            for name in ("settings.json", "model.safetensors", "metrics.json"):
                write_bytes(self.guide_path / name, (guide.path / name).read_bytes())
        tensors = {name: each.cpu().contiguous() for name, each in models.state_dict().items()}
        write_bytes(self.path / "model.safetensors", safetensors.torch.save(tensors))

    def finish(self, run: Run, predictions: Sequence[Sequence[object]], report: Callable[[Run], object]) -> Run:
        """`predictions` begin with their header."""
        write_bytes(self.path / "predictions.csv", as_csv(predictions).encode())
        write_json(self.path / "history.json", asdict(run.history))
        write_json(self.path / "outcomes.json", list(map(vars, run.outcomes)), indent=None)
        report(run)
        self.checkpoint.unlink(missing_ok=True)
        sweep_temporaries(self.path)
        write_json(self.path / "metrics.json", run.metrics)
        return run


def _as_saved(settings: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
