"""GOAT (Zhang et al., 2023): a graph over each clip's actors decides how the clips attend to each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests import InputError
from data_manifests.options import option
from heads.data import roles
from heads.data.examples import Batch, Example
from heads.models.base import Preset, Standardise, kaiming_linear
from heads.models.score.logo import CLIPS, SHARED_VALUES, departures_of
from heads.models.score.usdl import Usdl, UsdlSettings


@dataclass(frozen=True)
class GoatSettings(UsdlSettings):
    graphs: int = option(4, "Relation graphs, whose outputs are summed.", least=1, most=256)
    relation_width: int = option(32, "Width in which two actors are compared.", least=1, most=8192)
    reach: float = option(0.2, "Actors further apart than this, in frame widths and heights, share no edge.", least=0)
    layers: int = option(2, "Temporal fusion layers.", least=1, most=64)
    heads: int = option(4, "Attention heads.", least=1)
    norm: Literal["layer", "clips"] = option("layer", "clips is the authors' batch norm over 540 clip positions.")
    guide: Literal["group"] = option("group", "Where the fusion's queries and keys come from.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width = {self.width} must be a multiple of heads = {self.heads}.")


class Goat(Usdl):
    settings_type = GoatSettings
    presets: ClassVar = {
        "logo": {**SHARED_VALUES, "lr": 7e-6, "graphs": 16, "relation_width": 256, "layers": 4, "heads": 8}
    }
    settings: GoatSettings

    def __init__(self, settings: GoatSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        actor_width = widths["actors.features"]
        self.standardise_actors = Standardise(actor_width)
        self.embed_actors = nn.Sequential(
            kaiming_linear(actor_width, settings.width), nn.LayerNorm(settings.width), nn.ReLU()
        )
        self.graph = RelationGraph(settings)
        self.fusion = TemporalFusion(settings)

    @classmethod
    def needs(cls, settings: GoatSettings) -> roles.Needs:
        return roles.Needs({"backbone": roles.CLIPS, "actors": roles.ACTORS}, max_rows=CLIPS)

    @classmethod
    def fit_preset(cls, name: str, settings: UsdlSettings, features: Mapping[str, FeatureSet]) -> Preset:
        swin = features["backbone"].recipe.extractor == "swin"
        departures = [
            "the fusion uses LayerNorm; the authors normalise over clip positions (--set norm=clips)",
            "actor crops are averaged and their embedding is trained here; the authors' was never released",
            "actors are the most confident boxes of our detector, not DINO's first eight, and empty slots are masked",
        ]
        return Preset({"lr": 1e-5, "weight_decay": 1e-4} if swin else {}, [*departures_of(features), *departures])

    def check(self, examples: Sequence[Example]) -> None:
        for example in examples:
            if self.settings.norm == "clips" and (rows := len(example.inputs["clips"])) != CLIPS:
                raise InputError(
                    f"norm=clips needs {CLIPS} clips for every video, but {example.id} has {rows}. "
                    "Extract with --preset logo, or use norm=layer."
                )

    def prepare(self, train: Sequence[Example]) -> None:
        super().prepare(train)
        if self.settings.standardise:
            self.standardise_actors.fit([each.inputs["actors.features"][each.inputs["actors.valid"]] for each in train])

    def mix_clips(self, clips: Tensor, batch: Batch) -> Tensor:
        valid, boxes = batch["actors.valid"], batch["actors.boxes"]  # (batch, key frames, actors)
        actors = self.embed_actors(self.standardise_actors(batch["actors.features"][valid]))
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        groups = self.graph(actors, centres.flatten(0, 1), valid.flatten(0, 1)).unflatten(0, valid.shape[:2])
        guide = groups.take_along_dim(batch["actors.row"][..., None], dim=1)  # clips may share a key frame
        return self.fusion(clips, guide, batch["present"])


class RelationGraph(nn.Module):
    """One layer of several actor relation graphs (Wu et al., 2019), each with its own weights."""

    def __init__(self, settings: GoatSettings) -> None:
        super().__init__()
        self.graphs, self.reach, width = settings.graphs, settings.reach, settings.width
        self.theta, self.phi = (kaiming_linear(width, self.graphs * settings.relation_width) for _ in range(2))
        self.transform = kaiming_linear(width, self.graphs * width, bias=False)
        self.norm_weight = nn.Parameter(torch.ones(self.graphs, width))
        self.norm_bias = nn.Parameter(torch.zeros(self.graphs, width))

    def forward(self, actors: Tensor, centres: Tensor, valid: Tensor) -> Tensor:
        """Each frame's group vector (frames, width), which is zero where nobody is seen.

        `actors` (people, width) holds the valid slots only; `centres` is (frames, slots, 2).
        """

        def by_slot(rows: Tensor) -> Tensor:  # (frames, slots, ...), with zeros in the empty slots
            return rows.new_zeros(*valid.shape, *rows.shape[1:]).index_put_((valid,), rows)

        def by_graph(layer: nn.Linear) -> Tensor:  # (frames, graphs, slots, width)
            return by_slot(layer(actors)).unflatten(-1, (self.graphs, -1)).transpose(1, 2)

        near = (centres[:, :, None] - centres[:, None]).norm(dim=-1) <= self.reach
        edges = (near & valid[:, None]) | torch.eye(valid.shape[1], dtype=torch.bool, device=valid.device)
        theta, phi = by_graph(self.theta), by_graph(self.phi)
        scores = (theta @ phi.mT / math.sqrt(theta.shape[-1])).masked_fill(~edges[:, None], -math.inf)
        gathered = (scores.softmax(-1) @ by_graph(self.transform)).transpose(1, 2)[valid]
        normed = F.layer_norm(gathered, gathered.shape[-1:])
        related = torch.addcmul(self.norm_bias.to(normed.dtype), normed, self.norm_weight.to(normed.dtype)).relu_()
        return by_slot(actors + related.sum(1)).sum(1) / valid.sum(1, keepdim=True).clamp(min=1)


class TemporalFusion(nn.Module):
    """Attention whose queries and keys come from the guide alone, and whose values are the clips."""

    def __init__(self, settings: GoatSettings) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(settings.width, settings.width) for _ in range(2))
        self.layers = nn.ModuleList(FusionLayer(settings) for _ in range(settings.layers))

    def forward(self, clips: Tensor, guide: Tensor, present: Tensor) -> Tensor:
        queries, keys = self.query(guide), self.key(guide)
        for layer in self.layers:
            queries, keys, clips = layer(queries, keys, clips, present)
        return clips


class FusionLayer(nn.Module):
    def __init__(self, settings: GoatSettings) -> None:
        super().__init__()
        self.heads, width = settings.heads, settings.width
        self.query, self.key = (kaiming_linear(width, width, bias=False) for _ in range(2))
        self.norm = nn.LayerNorm(width) if settings.norm == "layer" else nn.BatchNorm1d(CLIPS)
        self.out = kaiming_linear(width, width)

    def forward(self, queries: Tensor, keys: Tensor, clips: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys = self.query(queries), self.key(keys)
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in (queries, keys, clips))
        attended = F.scaled_dot_product_attention(q, k, v, present[:, None, None]).transpose(1, 2).flatten(2)
        return queries, keys, self.out(self.norm(clips + attended))
