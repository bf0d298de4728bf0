"""What the score heads and the segmenters share: clip features made ready for a network, with or without GOAT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from data_manifests import InputError
from data_manifests.options import option
from heads.data import roles
from heads.data.examples import Batch, Example
from heads.models.base import Standardise, Training, kaiming_linear, sets_of
from heads.models.goat import LOGO_CLIPS, RelationGraph, TemporalFusion

GUIDE_ROLES = {
    "group": {"actors": roles.ACTORS},
    "formation": {"guide": roles.FORMATION_GUIDE},
    "segmentation": {"guide": roles.SEGMENTATION_GUIDE},
}


@dataclass(frozen=True)
class ClipSettings(Training):
    width: int = option(128, "Clip features of another width are projected to this.", least=1, most=8192)
    dropout: float = option(0.5, "Share of the input features dropped in training.", least=0, most=0.99)
    standardise: bool = option(True, "Standardise the inputs by the training set.")
    guide: Literal["none", "group", "self", "formation", "segmentation"] = option(
        "none", "Where GOAT's queries and keys come from; none leaves GOAT out."
    )
    graphs: int = option(4, "Relation graphs, whose outputs are summed.", least=1, most=256)
    relation_width: int = option(32, "Width in which two actors are compared.", least=1, most=8192)
    reach: float = option(0.2, "Actors further apart than this, in frame widths and heights, share no edge.", least=0)
    graph_lr: float = option(1.0, "Multiplies lr for the relation graphs.", least=0)
    layers: int = option(2, "Temporal fusion layers.", least=1, most=64)
    heads: int = option(4, "Attention heads.", least=1)
    norm: Literal["layer", "clips"] = option("layer", "clips is the authors' batch norm over 540 clip positions.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.guide != "none" and self.width % self.heads:
            raise InputError(f"width = {self.width} must be a multiple of heads = {self.heads}.")

    @property
    def roles(self) -> dict[str, roles.Role]:
        return {"backbone": roles.CLIP_FEATURES, **GUIDE_ROLES.get(self.guide, {})}


class ClipEncoder(nn.Module):
    """A batch's clips to (batch, rows, width). With `chunks`, GOAT works inside each of that many parts of a video."""

    def __init__(self, settings: ClipSettings, widths: Mapping[str, int], chunks: int = 1, adapt: bool = True) -> None:
        super().__init__()
        self.settings = settings
        self.chunks = chunks
        self.width = width = settings.width if adapt or settings.guide != "none" else widths["clips"]
        self.standardise = Standardise(widths["clips"])
        self.dropout = nn.Dropout(settings.dropout)
        self.adapter = nn.Sequential()
        if widths["clips"] != width:
            self.adapter.extend([nn.Linear(widths["clips"], width), nn.ReLU()])
        if settings.guide == "none":
            return
        guide_width = width
        if settings.guide == "group":
            actor_width = widths["actors.features"]
            self.standardise_guide = Standardise(actor_width)
            self.embed_actors = nn.Sequential(kaiming_linear(actor_width, width), nn.LayerNorm(width), nn.ReLU())
            self.graph = RelationGraph(width, settings.graphs, settings.relation_width, settings.reach)
        elif settings.guide != "self":
            guide_width = widths["guide.features"]
            self.standardise_guide = Standardise(guide_width)
        positions = LOGO_CLIPS // chunks if settings.norm == "clips" else None
        self.fusion = TemporalFusion(guide_width, width, settings.layers, settings.heads, positions)

    def check(self, examples: Sequence[Example]) -> None:
        if self.settings.guide == "none" or self.settings.norm != "clips":
            return
        for example in examples:
            if (rows := len(example.inputs["clips"])) != LOGO_CLIPS:
                raise InputError(
                    f"norm=clips needs {LOGO_CLIPS} clips for every video, but {example.id} has {rows}. "
                    "Extract with --preset logo, or use norm=layer."
                )

    def prepare(self, train: Sequence[Example]) -> None:
        inputs = [example.inputs for example in train]
        if self.settings.standardise:
            self.standardise.fit((each["clips"] for each in inputs), sets_of(train, "clips"))
            if self.settings.guide == "group":
                self.standardise_guide.fit(each["actors.features"][each["actors.valid"]] for each in inputs)
            elif self.settings.guide in GUIDE_ROLES:
                self.standardise_guide.fit(each["guide.features"] for each in inputs)

    def forward(self, batch: Batch) -> Tensor:
        clips = self._clips(batch)
        if self.settings.guide == "none":
            return clips
        return self.fusion(clips, self._guide(clips, batch), self._seen(batch["present"]))

    def mean(self, batch: Batch) -> Tensor:
        present = batch["present"][..., None]
        return (self(batch) * present).sum(1) / present.sum(1)

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        if self.settings.guide == "none":
            return {}
        attention = self.fusion.attention(self._guide(self._clips(batch), batch), self._seen(batch["present"]))
        edges = {"actor_edges": self.graph.mean_edges(*self._actors(batch))} if self.settings.guide == "group" else {}
        return {"time_attention": attention[0], **edges}

    def _clips(self, batch: Batch) -> Tensor:
        # One mask for the whole video, since masks that differ between its clips would average out.
        kept = self.dropout(torch.ones_like(batch["clips"][:, :1]))
        return self.adapter(self.standardise(batch["clips"]) * kept)

    def _seen(self, present: Tensor) -> Tensor:
        if self.chunks == 1:
            return present[:, None]
        chunk = torch.arange(present.shape[1], device=present.device) * self.chunks // present.sum(1, keepdim=True)
        return chunk[:, :, None] == chunk[:, None]  # padding falls into chunks of its own

    def _guide(self, clips: Tensor, batch: Batch) -> Tensor:
        if self.settings.guide == "self":
            return clips
        if self.settings.guide != "group":
            return self.standardise_guide(batch["guide.features"]).take_along_dim(batch["guide.row"][..., None], dim=1)
        groups = self.graph(*self._actors(batch)).unflatten(0, batch["actors.valid"].shape[:2])
        return groups.take_along_dim(batch["actors.row"][..., None], dim=1)  # clips may share a key frame

    def _actors(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The relation graph's inputs, with all videos' key frames in one line."""
        valid, boxes = batch["actors.valid"], batch["actors.boxes"]  # (batch, key frames, actors)
        actors = self.embed_actors(self.standardise_guide(batch["actors.features"][valid]))
        return actors, ((boxes[..., :2] + boxes[..., 2:]) / 2).flatten(0, 1), valid.flatten(0, 1)
