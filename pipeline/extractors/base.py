"""What an extractor declares. Planning uses only this, so it must not import torch; `load` does."""

import dataclasses
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from data_manifests import InputError
from data_manifests.options import Options, flag, option
from pipeline.plugins import source_file
from pipeline.sampling import Sampling
from pipeline.video.base import Size, View

if TYPE_CHECKING:
    import torch

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Batch:
    """Rows of one frame size, perhaps from several videos."""

    frames: np.ndarray  # (rows, frames per row, height, width, RGB) uint8
    frame_numbers: np.ndarray  # (rows, frames per row)
    upstream: Arrays  # the same rows of the stage that this one reads; or the `times` of those that stand for frames


Compute = Callable[[Batch], Arrays]  # called from several threads at once; the first array is the main one


@dataclass(frozen=True)
class Upstream:
    """The features that an extractor reads: row for row, or in place of the frames."""

    option: str  # the extractor's option that names them
    default: "Extractor"  # makes them if the cache has none
    name: str  # under which it does
    placed_as: dict[str, Any] = dataclasses.field(default_factory=dict)  # options whose sampling any maker must share
    exact: dict[str, Any] = dataclasses.field(default_factory=dict)  # and those that it must have as they are
    in_place_of_frames: str | None = (
        None  # an array with a row for each frame, from which the reader's own windows are cut
    )


@dataclass(frozen=True)
class Extractor(Options):
    kind: ClassVar[str]
    version: ClassVar[int] = 1  # raise it whenever the same settings would give other numbers
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    gpu_batch_size: ClassVar[int] = 16  # with 16 GB free
    unsaved: ClassVar[tuple[str, ...]] = ()  # options that name a program, which no cache or run folder may choose
    cheaper: ClassVar[str] = "fewer rows"  # options to suggest when a job will take hours
    bulky: ClassVar[bool] = False  # state every job's size, not only a large one's

    precision: Literal["fast", "exact"] = option(
        "fast", "fast uses 16-bit floats where the hardware gains; exact, float32."
    )

    @classmethod
    def configure(cls, values: Mapping[str, Any], preset: str | None = None) -> Self:
        cls.check_names(values, cls.kind)
        if preset is not None and preset not in cls.presets:
            raise InputError(f"{cls.kind} has no preset {preset!r}. Its presets: {', '.join(cls.presets) or 'none'}.")
        return cls(**{**(cls.presets[preset] if preset else {}), **values})

    @property
    def default_name(self) -> str:
        return self.kind

    @property
    def cpu_only(self) -> bool:
        return False

    def sampling(self) -> Sampling:
        """Not called for an extractor that shares its upstream's rows."""
        raise NotImplementedError

    def frame_view(self, size: Size) -> View:
        """How to show the network a video whose upright frames have this size."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The options that decide the output, apart from sampling, weights and upstream."""
        return {"precision": self.precision}

    def weight_files(self) -> list[Path]:
        """Downloads them if they are not on this machine yet."""
        return []

    @property
    def local_weights(self) -> str | None:
        """The option that may name a file or folder of weights."""
        return getattr(self, "weights", None)

    def with_weights(self, path: Path) -> "Extractor":
        return self.configure(self.options() | {"weights": str(path)})

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in self.unsaved}

    def unsaved_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.unsaved}

    def upstream(self) -> Upstream | None:
        return None

    def load(self, device: "torch.device") -> Compute:
        raise NotImplementedError

    def tally(self, arrays: Arrays) -> np.ndarray | None:
        """One small number for each row, to be passed to `summary` when the run ends."""
        return None

    def summary(self, tallies: np.ndarray) -> str:
        raise NotImplementedError

    @classmethod
    def is_plugin(cls) -> bool:
        return not cls.__module__.startswith("pipeline.")

    @classmethod
    def plugin_file(cls) -> Path | None:
        """Where it is defined, if it is a user's own and not from a notebook."""
        return source_file(cls) if cls.is_plugin() else None

    def command(self, name: str) -> str:
        changed = {
            each.name: value for each in dataclasses.fields(self) if (value := getattr(self, each.name)) != each.default
        }
        changed |= {} if name == self.default_name else {"name": name}
        if plugin := self.plugin_file():
            assignments = [word for each, value in changed.items() for word in ("--set", f"{self.kind}.{each}={value}")]
            return shlex.join(["pipe", "extract", self.kind, *assignments, "--plugin", str(plugin)])
        flags = [[flag(each)] if value is True else [flag(each), str(value)] for each, value in changed.items()]
        return shlex.join(["pipe", f"extract-{self.kind}", *(word for words in flags for word in words)])

    def _resolve_path(self, option_name: str) -> None:
        """Make an option that names a local file absolute, so that the saved command works from any folder."""
        value = getattr(self, option_name)
        if value and Path(value).expanduser().exists():
            object.__setattr__(self, option_name, str(Path(value).expanduser().absolute()))


def half(array: np.ndarray) -> np.ndarray:
    """float16 for storage. What overflows becomes infinite, and the cache refuses that."""
    with np.errstate(over="ignore"):
        return array.astype(np.float16)
