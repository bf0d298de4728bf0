"""What an extractor declares. Planning uses only this, so it must not import torch; `load` does."""

import dataclasses
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from cache.arrays import Arrays, StoredEntry
from data_manifests import InputError
from data_manifests.options import Options, flag, option
from pipeline.plugins import source_file
from pipeline.sampling import Part, Sampling, Steps, nearest_steps
from pipeline.video.base import Size, View

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """Time steps of one frame size, perhaps from several videos."""

    frames: np.ndarray  # (steps, frames of each, height, width, RGB) uint8
    frame_numbers: np.ndarray  # (steps, frames of each)
    upstream: Arrays  # the same steps of the stage that this one reads; or the `times` of those that stand for frames
    frame_times: np.ndarray  # (steps, frames of each, 2): when each appears and goes, in seconds


Compute = Callable[[Batch], Arrays]  # called from several threads at once; the first array is the main one


@dataclass(frozen=True)
class Upstream:
    """Features that an extractor reads."""

    option: str  # the extractor's option that names them
    default: "Extractor"  # makes them if the cache has none
    name: str  # under which the user's own are looked for, and under which it makes them
    placed_as: dict[str, Any] = dataclasses.field(default_factory=dict)  # options whose sampling any maker must share
    exact: dict[str, Any] = dataclasses.field(default_factory=dict)  # and those that it must have as they are
    takes_the_users: bool = True  # otherwise the default is made, unless the option names others
    made_as: str | None = None  # another name for what it makes, which users must not take for their own
    in_place_of_frames: str | None = None  # an array with a step for each frame, to cut the reader's windows from


def path_option(default: T, help: str) -> T:
    """An option that may name a local file, such as weights. It is made absolute, so commands work from any folder."""
    return dataclasses.field(default=default, metadata={"help": help, "is_path": True})


@dataclass(frozen=True)
class Extractor(Options):
    kind: ClassVar[str]
    version: ClassVar[int] = 1  # raise it whenever the same settings would give other numbers
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    gpu_batch_size: ClassVar[int] = 16  # with 16 GB free
    unsaved: ClassVar[tuple[str, ...]] = ()  # options that name a program, which no cache or run folder may choose
    cheaper: ClassVar[str] = "fewer rows"  # options to suggest when a job will take hours
    named_weights: ClassVar[tuple[str, ...]] = ()  # values of a path option that are never a file
    bulky: ClassVar[bool] = False  # state every job's size, not only a large one's

    precision: Literal["fast", "exact"] = option(
        "fast", "fast uses 16-bit floats or int8 where the hardware gains; exact, float32."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata.get("is_path") and value not in (None, *self.named_weights):
                object.__setattr__(self, field.name, _absolute_if_local(value))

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

    def steps_among(self, upstream: StoredEntry, part: Part) -> np.ndarray:
        """If its upstream has times of its own, as an import has: the numbers of the steps to work on."""
        own = self.sampling().rows(part).times.mean(axis=1)
        return np.unique(nearest_steps(upstream.times, own))

    def frames_for(self, steps: Steps, part: Part) -> Steps:
        """An extractor may want more frames than those of the steps that it is given."""
        return steps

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

    def upstreams(self) -> list[Upstream]:
        """An extractor that looks at frames may read one other stage, step for step or in place of the frames."""
        return []

    def reading(self, upstream: Upstream, handle: str) -> Self:
        return dataclasses.replace(self, **{upstream.option: handle})  # type: ignore[arg-type]

    def beside(self, names: Mapping[str, str], given: Collection[str]) -> Self:
        """In one command with other stages, whose `names` are by kind: it reads those, unless the option is `given`."""
        extractor = self
        for wanted in self.upstreams():
            if wanted.option not in given and wanted.name in names:
                extractor = extractor.reading(wanted, names[wanted.name])
        return extractor

    def load(self, device: "torch.device") -> Compute:
        raise NotImplementedError

    def counts(self, arrays: Arrays) -> np.ndarray | None:
        """A few small numbers for each step, to be passed to `summary` when the run ends."""
        return None

    def summary(self, counts: np.ndarray) -> str:
        raise NotImplementedError

    @classmethod
    def is_plugin(cls) -> bool:
        return not cls.__module__.startswith("pipeline.")

    @classmethod
    def plugin_file(cls) -> Path | None:
        """Where it is defined, if it is a user's own and not from a notebook."""
        return source_file(cls) if cls.is_plugin() else None

    def command(self, name: str) -> str:
        changed = {}
        for field in dataclasses.fields(self):
            if getattr(self, field.name) != field.default:
                changed[field.name] = getattr(self, field.name)
        if name != self.default_name:
            changed["name"] = name
        if plugin := self.plugin_file():
            words = ["pipe", "extract", self.kind]
            for option_name, value in changed.items():
                words += ["--set", f"{self.kind}.{option_name}={value}"]
            return shlex.join([*words, "--plugin", str(plugin)])
        words = ["pipe", f"extract-{self.kind}"]
        for option_name, value in changed.items():
            words.append(flag(option_name))
            if value is not True:
                words.append(str(value))
        return shlex.join(words)


@dataclass(frozen=True)
class EntryExtractor(Extractor):
    """Works on the whole entries of any other stages, one video at a time and in order of time. It sees no frames."""

    def transform(self, entries: Mapping[str, StoredEntry]) -> Iterator[Arrays]:
        """From one video's entries, by the option that names each, to pieces of any number of steps with their `times`.

        Reading and yielding a piece at a time keeps memory flat.
        """
        raise NotImplementedError

    @property
    def cpu_only(self) -> bool:
        return True


def _absolute_if_local(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.absolute()) if name and path.exists() else name


def half(array: np.ndarray) -> np.ndarray:
    """float16 for storage. What overflows becomes infinite, and the cache refuses that."""
    with np.errstate(over="ignore"):
        return array.astype(np.float16)
