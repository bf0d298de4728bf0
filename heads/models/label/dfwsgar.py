"""DFWSGAR (Kim et al., 2022): tokens gather each frame's actors without a detector, and are related over the clip.

Three defaults go beyond the paper, so that it works on a hundred clips. Much of what stays the same through a clip is
taken out, since that is mostly the scene and the clothes. Tokens are told which span of time they are in. And the
network's logits only adjust those of a closed-form start, as far as left-out clips bear that out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests import InputError
from data_manifests.options import option, with_default
from heads.data.examples import Batch, Example, batches
from heads.data.joining import Entries
from heads.data.roles import FINE_TUNED_MAPS, STREAMED_MAPS, Needs, require_trainable
from heads.data.streams import DEFAULT_FRAMES, FrameDraw
from heads.models.base import Preset, Schedule, Training, kaiming_linear
from heads.models.kernel import LabelKernel, hold_steps_and_length
from heads.models.label import papers
from heads.models.label.pool import Pool, PoolSettings
from heads.models.label.tokens import RelationBlock, TokenConvolutions, TokenEncoder
from heads.models.label.trunk import Trunk
from heads.models.trust import CorrectingHead, StartSettings, earned_trust
from heads.tasks import Task
from heads.tasks.label import LabelTask
from pipeline.extractors import Maps
from pipeline.sampling import middles

STANDARDISATION_CLIPS = 32
STEPS_FOR_START = 32


@dataclass(frozen=True)
class DfwsgarSettings(PoolSettings, StartSettings):
    epochs: int = with_default(Training, "epochs", 30)
    lr: float = with_default(Training, "lr", 6e-4)
    schedule: Schedule = with_default(Training, "schedule", "ramp")
    batch_size: int = with_default(Training, "batch_size", 4)
    precision: Literal["exact", "fast"] = with_default(Training, "precision", "fast")
    finetune: bool = option(False, "Train the whole backbone too, from the videos.")
    backbone_lr: float = option(0.1, "Multiplies lr for the backbone's stages, if any run.", least=0)
    frames: int = option(DEFAULT_FRAMES, "Frames read from each clip; fewer if fewer are cached.", least=1, most=4096)
    sampling: Literal["segments", "random"] = option("segments", "How training draws them if more are cached.")
    standardise: bool = option(True, "Standardise the last maps' channels by the training set.")
    centring: float = option(0.9, "Share of each cell's mean over the clip that is taken out.", least=0, most=1)
    time_code: bool = option(True, "Add a learned vector for each span of time to the tokens.")
    motion_blocks: int = option(1, "How many of the last stages are followed by one.", least=0, most=8)
    width: int = option(128, "Width of the tokens.", least=4, most=4096)
    tokens: int = option(12, "Tokens for each frame.", least=2, most=256)
    blocks: int = option(2, "Blocks of the actor encoder.", least=1, most=64)
    heads: int = option(4, "Attention heads.", least=1)
    feedforward: int = option(512, "Width inside a block's feed-forward layer.", least=1, most=16384)
    dropout: float = option(0.0, "Dropout in the encoder and the relation blocks.", least=0, most=0.99)
    convs: int = option(2, "Convolutions along time in the actor path.", least=1, most=16)
    kernel: int = option(3, "Their length in frames.", least=1, most=63)
    padded: bool = option(True, "Whether they are padded with zeros.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads or self.width % 2:
            raise InputError(f"width = {self.width} must be even, and a multiple of heads = {self.heads}.")
        self.require_room("frames", self.convs, self.kernel)

    def require_room(self, name: str, convs: int, kernel: int) -> None:
        if not self.padded and getattr(self, name) < (least := convs * (kernel - 1) + 1):
            raise InputError(
                f"{name} = {getattr(self, name)}: unpadded convolutions need at least {least}. Add --set padded=true."
            )


class Dfwsgar(CorrectingHead):
    task_type = LabelTask
    settings_type: ClassVar[type[Training]] = DfwsgarSettings
    presets: ClassVar = papers.DFWSGAR
    settings: DfwsgarSettings
    linear: LabelKernel | Pool | None

    def __init__(self, settings: DfwsgarSettings, widths: Mapping[str, int], maps: Maps | None = None) -> None:
        super().__init__(settings, widths)
        self.settings = settings
        self.classes = widths["classes"]
        width = settings.width
        self.trunk = Trunk(maps, widths["mean"], settings.finetune, settings.motion_blocks)
        self.projection = nn.Linear(self.trunk.width, width)
        self.encoder = TokenEncoder(
            width, settings.tokens, settings.blocks, settings.heads, settings.feedforward, settings.dropout
        )
        self.actor_path = nn.Sequential(
            TokenConvolutions(width, settings.convs, settings.kernel, 1, settings.padded),
            RelationBlock(width, settings.heads, settings.dropout),
        )
        self.actor_classifier = kaiming_linear(width, self.classes)
        self.time_code = nn.Parameter(torch.randn(settings.spans, width)) if settings.time_code else None
        self.add_start(LabelKernel, Pool, widths)

    @classmethod
    def build(cls, settings: DfwsgarSettings, widths: Mapping[str, int], backbone: FeatureSet) -> Self:
        maps = Maps.configure(backbone.options) if backbone.recipe.extractor == Maps.kind else None
        if maps and settings.finetune:
            require_trainable(maps)
        elif maps and maps.pooled:
            raise InputError(f"{backbone.name} holds only each map's mean. Use the pool head, or --finetune.")
        return cls(settings, widths, maps)

    @classmethod
    def needs(cls, settings: DfwsgarSettings) -> Needs:
        draw = FrameDraw(settings.frames, settings.sampling, settings.finetune)
        return Needs({"backbone": FINE_TUNED_MAPS if settings.finetune else STREAMED_MAPS}, draw)

    @classmethod
    def hold(cls, settings: DfwsgarSettings, entries: Entries) -> Arrays:
        held = Pool.hold(settings, entries)
        if settings.starts_from_kernel:
            held |= hold_steps_and_length(entries, STEPS_FOR_START)
        return held

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        return {"frames": min(DEFAULT_FRAMES, features["backbone"].recipe.settings.get("frames") or DEFAULT_FRAMES)}

    @classmethod
    def fit_preset(cls, name: str, settings: DfwsgarSettings, features: Mapping[str, FeatureSet]) -> Preset:
        return Preset({}, papers.departures_of(name, settings.finetune, features))

    @property
    def loads_backbone(self) -> bool:
        return self.trunk.runs_backbone

    def lr_multipliers(self) -> dict[str, float]:
        return {"trunk.stages.": self.settings.backbone_lr}

    def prepare(self, train: Sequence[Example]) -> None:
        self.trunk.load_pretrained()
        if self.settings.standardise:
            some = np.unique(middles(len(train), STANDARDISATION_CLIPS)).tolist()
            self.trunk.fit_standardisation(batch["frames"] for batch in batches(train, 1, torch.device("cpu"), some))
        if self.linear:
            self.linear.prepare(train)

    def conclude(self, task: Task, train: Sequence[Example], left_out: Mapping[str, Sequence[np.ndarray]]) -> None:
        if not self.linear or not self.earns_trust:
            return
        start = torch.as_tensor(self.linear.left_out_predictions).clamp(min=1e-30).log()
        corrections = torch.from_numpy(np.array(left_out.get("trial", np.zeros(start.shape))))
        wanted = F.one_hot(torch.tensor([each.target for each in train]), self.classes)

        def brier_scores(trust: float) -> np.ndarray:
            return ((start + trust * corrections).softmax(dim=1) - wanted).square().sum(dim=1).numpy()

        self.trust.fill_(earned_trust(brier_scores, train))

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Tokens (clips, T, K, width), and their attention (blocks, clips, T, K, H, W)."""
        maps = self.trunk(batch["frames"])
        memory = self.projection(maps)
        (clips, frames) = maps.shape[:2]
        if self.settings.centring:
            memory = memory - self.settings.centring * memory.mean(1, keepdim=True)
        tokens, attention = self.encoder(memory.flatten(0, 1))
        tokens = tokens.unflatten(0, (clips, frames))
        if self.time_code is not None:
            tokens = tokens + self.time_code[middles(len(self.time_code), frames).tolist()][:, None]
        return tokens, attention.unflatten(1, (clips, frames))

    def logits(self, tokens: Tensor) -> Tensor:
        return self.actor_classifier(self.actor_path(tokens).mean(1)).float()

    def representation(self, tokens: Tensor) -> Tensor:
        return self.actor_path(tokens).mean(1)

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        tokens, attention = self.encode(batch)
        return {"attention": attention[-1, 0], "representation": self.representation(tokens)[0]}

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return F.cross_entropy(self.logits(self.encode(batch)[0]), batch["target"])

    def predict(self, batch: Batch) -> Tensor:
        if not self.linear:
            return self.correction(batch).softmax(-1)
        logits = self.linear.logits(batch)
        if self.trust:
            logits = logits + self.has_trained * self.trust * self.correction(batch)
        return logits.softmax(-1)

    def correction(self, batch: Batch) -> Tensor:
        return self.logits(self.encode(batch)[0])
