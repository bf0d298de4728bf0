"""What a head declares, and the settings that the trainer reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests import Manifest, Row
from data_manifests.options import Options, flag, option
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, join_by_time
from heads.data.roles import CLIP_FEATURES, Needs
from heads.tasks import Task

SPREAD_FLOOR = 0.1  # of the mean spread: a feature that barely moves in training must not explode later


Schedule = Literal["constant", "ramp", "cosine", "steps", "plateau"]


@dataclass(frozen=True)
class Training(Options):
    epochs: int = option(40, "Passes over the training videos.", least=0, most=1_000_000)
    lr: float = option(3e-4, "The highest learning rate.", least=0)
    batch_size: int = option(8, "Videos in a step.", least=1)
    weight_decay: float = option(0.05, "Weight decay.", least=0)
    optimiser: Literal["adamw", "adam", "sgd"] = option("adamw", "adam and sgd add the decay to the gradient.")
    accumulate: int = option(1, "Batches whose gradients are summed for one step.", least=1)
    precision: Literal["exact", "fast"] = option("exact", "fast trains in bfloat16 where the hardware gains.")
    schedule: Schedule = option("constant", "How the learning rate changes.")
    train_on: Literal["train", "train+val"] = option("train", "With train+val, the last epoch is kept.")


STEP_OPTIONS = [name for name in Training.option_names() if name != "train_on"]  # they need a loss to act on


@dataclass(frozen=True)
class Undoable:
    """A departure from a paper that one setting undoes."""

    text: str
    option: str
    value: object

    def __str__(self) -> str:
        return f"{self.text} ({flag(self.option) if self.value is True else f'--set {self.option}={self.value}'})"


Departure = str | Undoable


@dataclass(frozen=True)
class Preset:
    """How a preset fits the features at hand."""

    values: dict[str, Any]  # that depend on them
    departures: Sequence[Departure]  # from the paper


@dataclass(frozen=True)
class Part:
    """A network with a copy for each inner fold, to be trained on the other folds."""

    name: str
    copies: Sequence["Head"]  # prepared on all the training videos
    settings: Training
    output: str  # the method whose results for the left-out videos are wanted


class Head(nn.Module):
    task_type: ClassVar[type[Task]]
    settings_type: ClassVar[type[Training]] = Training
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    prediction_batch: ClassVar[int] = 1  # of val videos, during training
    has_trained: Tensor  # 1 from the first step on, so that an untrained head can be exactly its linear start
    left_out_predictions: Any = None  # `blendable` for each training video, as if it had not been learnt from

    def __init__(self, settings: Any, widths: Mapping[str, int]) -> None:
        """`widths` gives the last axis of each held input, and what the task adds."""
        super().__init__()
        self.register_buffer("has_trained", torch.zeros(()))

    @classmethod
    def build(cls, settings: Any, widths: Mapping[str, int], backbone: FeatureSet) -> Self:
        """For a head whose layers depend on the backbone."""
        return cls(settings, widths)

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        """Its inputs, by role."""
        return Needs({"backbone": CLIP_FEATURES})

    @classmethod
    def hold(cls, settings: Any, entries: Entries) -> Arrays:
        """From one video's entries to the inputs that stay in memory, and that batches are made of."""
        return join_by_time(entries, most_steps=None)

    @classmethod
    def extra_target(cls, manifest: Manifest, row: Row) -> Any:
        """What else it learns from a training video's annotations."""
        return None

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        """Default settings that depend on the features, or on how many videos have a target."""
        return {}

    @classmethod
    def fit_preset(cls, name: str, settings: Any, features: Mapping[str, FeatureSet]) -> Preset:
        """Called for one of its `presets`, once the features are known."""
        raise NotImplementedError

    @property
    def loads_backbone(self) -> bool:
        """Whether `prepare` reads the backbone's weight file."""
        return False

    @classmethod
    def adapts_to(cls, settings: Any) -> str | None:
        """The split whose inputs, without their targets, `adapt` is given."""
        return None

    def adapt(self, unlabelled: Sequence[Example]) -> None:
        """Called before training, if `adapts_to` names a split."""
        raise NotImplementedError

    def lr_multipliers(self) -> dict[str, float]:
        """The learning rate's multiplier for parameters whose names begin so."""
        return {}

    def gains_from_bfloat16(self, batch: Batch) -> bool:
        """Where `precision` allows it."""
        return True

    def useful_threads(self, train: Sequence[Example]) -> int | None:
        """On a CPU; None for all. A small kernel is done sooner than another thread wakes."""
        return None

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse examples, of any split, that these settings cannot take."""

    def prepare(self, train: Sequence[Example]) -> None:
        """Fit what needs no gradient. A batch's `index` refers to this list."""

    def parts(self, train: Sequence[Example]) -> list[Part]:
        """Networks that are trained after `prepare`, and before the head's own training."""
        return []

    def keep_to(self, places: Sequence[int]) -> None:
        """As a part's copy, it may learn only from these of the videos that it was prepared on."""

    def conclude(self, task: Task, train: Sequence[Example], left_out: Mapping[str, Sequence[np.ndarray]]) -> None:
        """From each part's output for every training video, given by the copy that did not learn from it."""

    def remarks(self) -> list[str]:
        """What it chose in training, in sentences."""
        return []

    @property
    def start(self) -> "Head | None":
        """The closed-form head that its network corrects."""
        return None

    @property
    def needs_steps(self) -> bool:
        """Not if its network has earned no part in the answer."""
        if self.start and not self.get_buffer("trust"):
            return False
        return self.has_loss() and bool(list(self.parameters()))

    def loss(self, batch: Batch, progress: float) -> Tensor:
        """`progress` runs from 0 to 1 over the training. A head without parameters needs no loss."""
        raise NotImplementedError

    def predict(self, batch: Batch) -> Tensor:
        """For each video a score, each class's probability, or each row's class."""
        raise NotImplementedError

    def blendable(self, batch: Batch) -> Tensor:
        """Its prediction in a form that can be averaged with other heads'."""
        return self.predict(batch)

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        """What reports and overlays can draw of a batch of one video. All are optional.

        `time_attention` (rows,); `actor_edges` (key frames, actors, actors); `attention` (frames, tokens, H, W); and
        `representation` (width,), from which the label is read.
        """
        return {}

    @classmethod
    def is_plugin(cls) -> bool:
        return not cls.__module__.startswith("heads.")

    @classmethod
    def trains_networks(cls, settings: Any) -> bool:
        """Its own, or as its parts."""
        return cls.has_loss()

    @classmethod
    def has_loss(cls) -> bool:
        """Without one, `prepare` is all of its training."""
        return cls.loss is not Head.loss


def kaiming_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.kaiming_normal_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def sets_of(train: Sequence[Example], name: str) -> np.ndarray:
    """For each column of this input, its feature set's number. The input may hold the backbone several times over."""
    widths = train[0].set_widths
    columns = train[0].inputs[name].shape[-1]
    return np.resize(np.arange(len(widths)).repeat(widths), columns) if widths else np.zeros(columns, int)


class Standardise(nn.Module):
    """Zero mean and about unit spread for each feature. The identity until it is fitted."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, parts: Iterable[np.ndarray], sets: np.ndarray | None = None) -> None:
        """From (rows, width) arrays, one at a time. Several feature `sets` each get an equal share of the variance."""
        rows = 0
        sums = np.zeros(len(self.mean))
        squares = np.zeros(len(self.mean))
        for part in parts:
            rows += len(part)
            sums += part.sum(axis=0, dtype=np.float64)
            squares += np.square(part, dtype=np.float64).sum(axis=0)
        mean = sums / max(1, rows)
        spread = np.sqrt((squares / max(1, rows) - np.square(mean)).clip(min=0))
        sets = np.zeros(len(spread), int) if sets is None else sets
        sizes = np.bincount(sets)
        for number, size in enumerate(sizes):
            own = spread[sets == number]
            floored = np.maximum(own, SPREAD_FLOOR * own.mean() or 1.0)
            spread[sets == number] = floored * np.sqrt(size / sizes.mean())
        self.mean.copy_(torch.from_numpy(mean))
        self.spread.copy_(torch.from_numpy(spread))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.dtype)).div_(self.spread.to(x.dtype))
