"""The run folder. `metrics.json` is written last, and marks a run as finished."""

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

from cache import DEFAULT_CACHE
from cache.files import TEMPORARY, file_names, read_json, sweep_temporaries, write_bytes, write_json
from data_manifests import DEFAULT_MANIFEST, InputError
from data_manifests.table import as_csv
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.runs.description import FORMAT_VERSION, Description
from heads.runs.migration import settings_from_format_1, tensors_from_format_1

CLAIMING_SECONDS = 1.0
WEIGHTS = "model.safetensors"
TRAINING_SET = "training_set.safetensors"


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # of epochs 1, 2, ...
    val_errors: list[float] = field(default_factory=list)  # of epochs 0 (untrained), 1, ...
    chosen_epoch: int = 0
    diverged_in: int | None = None  # the epoch at which training had to end early
    limits: list[str] = field(default_factory=list)  # what the features ruled out from the start, in sentences
    remarks: list[str] = field(default_factory=list)  # what the head chose, in sentences
    trust: float | None = None  # the share of the network's correction that counts, if it has a start
    margins: dict[str, float] = field(default_factory=dict)  # of a predicted score, by category


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def claim_numbered(cls, stem: Path, description: Description) -> "RunFolder":
        """The first of `STEM-1`, `STEM-2` and so on that is free, or that this description left unfinished."""
        for number in itertools.count(1):
            folder = cls(stem.with_name(f"{stem.name}-{number}"))
            if folder._is_bare:
                time.sleep(CLAIMING_SECONDS)  # it is another process's, or else was left by a kill
            if not folder.finished and folder._try_to_claim(description):
                break
        return folder

    def claim(self, description: Description) -> "RunFolder":
        """It must be free, or have been started with this description."""
        if not self._try_to_claim(description):
            raise self.taken()
        return self

    def _try_to_claim(self, description: Description) -> bool:
        saved = description.to_json()
        try:
            self.path.mkdir(parents=True)
        except FileExistsError:
            if not self._is_bare:
                with suppress(OSError, ValueError):
                    return read_json(self._settings_file) == json.loads(json.dumps(saved))
                return False
        write_json(self._settings_file, saved)
        return True

    def taken(self) -> InputError:
        held = "a finished run" if self.finished else "other files, or an unfinished run with other settings or data"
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

    def checkpoints(self) -> list[Path]:
        """The head's own, and those of its parts."""
        return list(self.path.glob("checkpoint*.pt"))

    @property
    def guide_path(self) -> Path:
        return self.path / "guide"

    @property
    def _settings_file(self) -> Path:
        return self.path / "settings.json"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        try:
            settings = read_json(self._settings_file)
            is_newer = settings["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} is not a run folder: it has no readable settings.json.") from None
        if is_newer:
            raise InputError(f"{self.path} was written by a newer groupact. Upgrade to read it.")
        return settings

    @property
    def format_version(self) -> int:
        return self._settings["format_version"]

    @cached_property
    def description(self) -> Description:
        try:
            if self.format_version == 1:
                return Description.from_json(settings_from_format_1(self._settings, self.path))
            return Description.from_json(self._settings)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"The settings of the run {self.path} are damaged ({error}). Train it again.") from None

    def locate(self, manifest: Path | None, cache: Path | None) -> tuple[Path, Path]:
        """The run's own, unless given."""
        return (
            manifest or self.description.manifest.found() or DEFAULT_MANIFEST,
            cache or self.description.cache.found() or DEFAULT_CACHE,
        )

    def abandon(self) -> None:
        """Remove an unfinished run that its settings can never finish."""
        for file in (*self.checkpoints(), self._settings_file):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def require_finished(self) -> None:
        if not self.finished:
            raise InputError(f"{self.path} is unfinished. Repeat the `heads train` command that started it.")

    def load_weights(self, model: torch.nn.Module) -> None:
        self.require_finished()
        try:
            tensors = safetensors.torch.load_file(self.path / WEIGHTS)
            if self.format_version == 1:
                tensors = tensors_from_format_1(tensors, model.state_dict())
            model.load_state_dict(tensors)
        except (OSError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{self.path / WEIGHTS} is missing, damaged or from another run, or the head's code has changed: "
                f"{' '.join(str(error).split())[:300]}"
            ) from None

    def read_training_set(self) -> dict[str, np.ndarray]:
        """Format 1 kept nothing of it."""
        if self.format_version == 1:
            return {}
        try:
            return safetensors.numpy.load_file(self.path / TRAINING_SET)
        except (OSError, safetensors.SafetensorError):
            raise InputError(f"{self.path / TRAINING_SET} is missing or damaged.") from None

    def save_model(self, model: torch.nn.Module, training_set: Mapping[str, np.ndarray]) -> None:
        tensors = {name: each.cpu().contiguous() for name, each in model.state_dict().items()}
        write_bytes(self.path / WEIGHTS, safetensors.torch.save(tensors))
        write_bytes(self.path / TRAINING_SET, safetensors.numpy.save(dict(training_set)))

    def save_guide(self, guide: "RunFolder") -> None:
        """A copy, so that this run stands alone."""
        for name in ("settings.json", WEIGHTS, TRAINING_SET, "metrics.json"):
            if (guide.path / name).exists():
                write_bytes(self.guide_path / name, (guide.path / name).read_bytes())

    def save_results(
        self, predictions: Sequence[Sequence[object]], outcomes: Sequence[Outcome], history: History
    ) -> None:
        """`predictions` begin with their header."""
        write_bytes(self.path / "predictions.csv", as_csv(predictions).encode())
        write_json(self.path / "history.json", asdict(history))
        write_json(self.path / "outcomes.json", list(map(vars, outcomes)), indent=None)

    def finish(self, metrics: Metrics) -> None:
        for checkpoint in self.checkpoints():
            checkpoint.unlink()
        sweep_temporaries(self.path)
        write_json(self.path / "metrics.json", metrics)
