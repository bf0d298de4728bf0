"""What the segmenters share: their inputs, GOAT as a guide, and defaults that hold off overfitting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests.options import option, with_default
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, join_by_time, joined_backbone, mean_features
from heads.data.roles import Needs
from heads.models import logo
from heads.models.base import Head, Preset, Schedule, Standardise, Training, sets_of
from heads.models.clips import ClipEncoder, ClipSettings
from heads.models.goat import LOGO_CLIPS
from heads.tasks.segments import SegmentSettings, SegmentsTask

STEPS_PER_SEGMENT = 8  # that the automatic stride leaves of a typical training segment
STEPS_PER_SHORT_SEGMENT, STEPS_PER_LONG_VIDEO = 3, 200
KEPT_CHANNELS = 32  # at least, under dropout: narrow features have no channels to spare
BFLOAT16_FROM_ROWS = 256  # with fewer, a CPU spends more on the casts than it saves
ROWS_PER_THREAD = 1500
FEW_VIDEOS, EPOCHS_FOR_FEW = 8, 100
PLAIN = logo.PLAIN | {"lr": 5e-4, "weight_decay": 0.0, "schedule": "constant", "stride": 1, "splice": 0.0}


@dataclass(frozen=True)
class SegmenterSettings(ClipSettings, SegmentSettings):
    epochs: int = with_default(Training, "epochs", 25)
    lr: float = with_default(Training, "lr", 1e-3)
    schedule: Schedule = with_default(Training, "schedule", "cosine")
    dropout: float = with_default(ClipSettings, "dropout", 0.7)
    precision: Literal["exact", "fast"] = with_default(Training, "precision", "fast")
    batch_size: int = with_default(Training, "batch_size", 1)
    stride: int | None = option(None, "Rows averaged into one. [default: by the segments' lengths]", least=1)
    splice: float = option(0.7, "How much of other moments' features is blended in, in training.", least=0, most=1)
    smoothing: float = option(0.15, "Weight of the loss on changes from row to row.", least=0)


class Segmenter(Head):
    """Subclasses see one video at a time, as (rows, width)."""

    task_type = SegmentsTask
    bears_larger_stride: ClassVar[bool] = False  # in long videos, without losing accuracy
    stride: Tensor

    def __init__(self, settings: SegmenterSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.settings = settings
        self.width = widths["rows"]
        self.classes = widths["classes"]
        self.standardise = Standardise(self.width)
        self.dropout = nn.Dropout(min(settings.dropout, max(0, 1 - KEPT_CHANNELS / self.width)))
        self.register_buffer("stride", torch.tensor(settings.stride or 1))
        self.encoder = ClipEncoder(settings, widths) if settings.guide != "none" else None
        if self.encoder:
            self.restore = nn.Linear(settings.width, self.width, bias=False)
            nn.init.zeros_(self.restore.weight)  # so that training starts from the segmenter without GOAT

    @classmethod
    def needs(cls, settings: SegmenterSettings) -> Needs:
        return Needs(settings.roles)

    @classmethod
    def hold(cls, settings: SegmenterSettings, entries: Entries) -> Arrays:
        if settings.guide == "none":
            return hold_steps(entries)
        return join_by_time(entries, LOGO_CLIPS) | hold_steps(entries)

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        """Each video is one step, and with too few steps a network only ever answers background."""
        return {"epochs": EPOCHS_FOR_FEW} if videos <= FEW_VIDEOS else {}

    @classmethod
    def fit_preset(cls, name: str, settings: SegmenterSettings, features: Mapping[str, FeatureSet]) -> Preset:
        own = ["the paper gives neither its rate of rows nor which labels count as background"]
        if settings.guide != "none":
            own.append("how GOAT joins a segmenter is our design; the paper gives no method")
        return Preset({}, [logo.SELECTION, logo.BFLOAT16, *own, *logo.GUIDES.get(settings.guide, [])])

    def lr_multipliers(self) -> dict[str, float]:
        return {"encoder.graph.": self.settings.graph_lr}

    def gains_from_bfloat16(self, batch: Batch) -> bool:
        rows = batch["rows"]
        return bool(self.encoder) or not rows.is_cpu or rows.shape[1] >= BFLOAT16_FROM_ROWS * int(self.stride)

    def useful_threads(self, train: Sequence[Example]) -> int | None:
        rows = np.median([len(example.inputs["rows"]) for example in train]) / int(self.stride)
        return None if self.encoder else max(1, int(rows // ROWS_PER_THREAD))

    def check(self, examples: Sequence[Example]) -> None:
        if self.encoder:
            self.encoder.check(examples)

    def prepare(self, train: Sequence[Example]) -> None:
        if self.encoder:
            self.encoder.prepare(train)
        if self.settings.standardise:
            self.standardise.fit((example.inputs["rows"] for example in train), sets_of(train, "rows"))
        if self.settings.stride is None:
            targets = [np.asarray(example.target) for example in train]
            self.stride.fill_(automatic_stride(targets, self.bears_larger_stride))

    def video_loss(self, rows: Tensor, target: Tensor, progress: float) -> Tensor:
        raise NotImplementedError

    def run(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The last stage's (rows, classes) logits, and the features before them."""
        raise NotImplementedError

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return torch.stack([self.video_loss(rows, target, progress) for rows, target in self.videos(batch)]).mean()

    def predict(self, batch: Batch) -> Tensor:
        """One video's class for each row."""
        return self.blendable(batch).argmax(-1)

    def blendable(self, batch: Batch) -> Tensor:
        return self._at_every_step(self.run(next(self.videos(batch))[0])[0].softmax(-1), batch)[None]

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        return self.encoder.explain(batch) if self.encoder else {}

    def embed(self, batch: Batch) -> Tensor:
        return self._at_every_step(self.run(next(self.videos(batch))[0])[1], batch)

    def videos(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Each video's rows as the network sees them, and their targets."""
        fused = self.restore(self.encoder(batch)) if self.encoder else None
        stride = int(self.stride)
        for video, length in enumerate(batch["length"][:, 0].tolist()):
            first = int(torch.randint(min(stride, length), ())) if self.training else 0
            rows = self.standardise(batch["rows"][video, :length])
            if fused is not None:
                rows = rows + _stretched(fused[video, batch["present"][video]].float(), length)
            rows = rows[first:]
            target = batch["target"][video, first:length]
            if stride > 1:
                rows = F.avg_pool1d(rows.T, stride, ceil_mode=True, count_include_pad=False).T.contiguous()
                target = target[(torch.arange(len(rows)) * stride + stride // 2).clamp(max=len(target) - 1)]
            yield self._disturbed(rows) if self.training else rows, target

    def _disturbed(self, rows: Tensor) -> Tensor:
        """Features often fit their training labels far better than new videos. Give them errors to learn from."""
        if self.settings.splice:
            knots = len(rows) // (STEPS_PER_SEGMENT // 2) + 2
            share = _stretched(torch.rand(knots, 1, device=rows.device).square(), len(rows)) * self.settings.splice
            others = torch.randint(len(rows), (knots,), device=rows.device).repeat_interleave(STEPS_PER_SEGMENT // 2)
            rows = rows.lerp(rows[others[: len(rows)]], share)
        return rows * self.dropout(torch.ones_like(rows[:1]))

    def _at_every_step(self, values: Tensor, batch: Batch) -> Tensor:
        return _stretched(values, len(values) * int(self.stride))[: batch["rows"].shape[1]]


def automatic_stride(targets: Sequence[np.ndarray], may_be_larger: bool) -> int:
    """A larger one saves time on long videos, as far as their short segments allow it."""
    edges = [np.flatnonzero(np.diff(target, prepend=-1, append=-1)) for target in targets]
    short, typical = np.quantile(np.concatenate([np.diff(each) for each in edges]), [0.25, 0.5])
    stride = max(1, typical // STEPS_PER_SEGMENT)
    if may_be_larger:
        video = np.median([len(target) for target in targets])
        stride = max(stride, min(short // STEPS_PER_SHORT_SEGMENT, video // STEPS_PER_LONG_VIDEO))
    return int(stride)


def _stretched(rows: Tensor, length: int) -> Tensor:
    return rows if len(rows) == length else F.interpolate(rows.T[None], length, mode="linear")[0].T


def hold_steps(entries: Entries) -> Arrays:
    steps = joined_backbone(entries)["features"]
    return mean_features(entries) | {"rows": steps, "length": np.array([len(steps)])}
