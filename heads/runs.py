"""The run folder. `metrics.json` is written last, and marks a run as finished."""

import itertools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from cache.files import TEMPORARY_SUFFIX, atomic_path, read_json, write_json
from data_manifests import InputError
from data_manifests.table import write_table

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def claim(cls, out: Path | None, default_stem: Path, settings: Mapping[str, Any]) -> "RunFolder":
        """A new folder for these settings, or the unfinished one that they started."""
        settings = json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
        numbered = (default_stem.with_name(f"{default_stem.name}-{number}") for number in itertools.count(1))
        for run in map(cls, [out] if out else numbered):
            try:
                run.path.mkdir(parents=True)
            except FileExistsError:
                if not run.finished and run._settings_file.is_file() and run.settings() == settings:
                    return run
                if not out or any(not file.name.endswith(TEMPORARY_SUFFIX) for file in run.path.iterdir()):
                    continue
            write_json(run._settings_file, settings)
            return run
        raise run.taken()

    def taken(self) -> InputError:
        held = "a finished run" if self.finished else "other files, or an unfinished run with other settings"
        return InputError(
            f"{self.path} holds {held}, which will not be overwritten. Choose another --out, or delete it."
        )

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").exists()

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

    def abandon(self) -> None:
        """Remove an unfinished run that its settings can never finish."""
        for file in (self.checkpoint, self._settings_file):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def load_weights(self, models: torch.nn.Module) -> None:
        if not self.finished:
            raise InputError(f"{self.path} is unfinished. Repeat the `heads train` command that started it.")
        try:
            models.load_state_dict(safetensors.torch.load_file(self.path / "model.safetensors"))
        except (OSError, RuntimeError, safetensors.SafetensorError):
            raise InputError(f"{self.path / 'model.safetensors'} is missing, damaged or from another run.") from None

    def finish(
        self,
        models: torch.nn.Module,
        history: Mapping[str, Any],
        predictions: Sequence[Sequence[object]],
        metrics: Mapping[str, Any],
        guide: "RunFolder | None",
    ) -> None:
        """`predictions` begin with their header. A guide run is copied in, so that this one stands alone."""
        if guide:
            for name in ("settings.json", "model.safetensors", "metrics.json"):
                with atomic_path(self.guide_path / name) as temporary:
                    temporary.write_bytes((guide.path / name).read_bytes())
        with atomic_path(self.path / "model.safetensors") as temporary:
            temporary.write_bytes(
                safetensors.torch.save({name: each.contiguous() for name, each in models.state_dict().items()})
            )
        with atomic_path(self.path / "predictions.csv") as temporary:
            write_table(temporary, list(map(str, predictions[0])), predictions[1:])
        write_json(self.path / "history.json", history)
        write_json(self.path / "metrics.json", metrics)
        for leftover in [self.checkpoint, *self.path.glob(f"*{TEMPORARY_SUFFIX}")]:
            leftover.unlink(missing_ok=True)
