"""CoRe (Yu et al., 2021): a tree of classifiers narrows down how much better a video is than an exemplar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.models import logo
from heads.models.base import Preset
from heads.models.score.base import TOP_SCORE
from heads.models.score.exemplars import ExemplarHead, ExemplarSettings

MAX_PAIRED_VIDEOS = 4000  # more give the same intervals


@dataclass(frozen=True)
class CoreSettings(ExemplarSettings):
    depth: int = option(5, "Levels of the tree, with its leaves.", least=2, most=8)
    node_width: int = option(64, "Width of a node's features.", least=1, most=2048)
    readout: Literal["mean", "argmax"] = option("mean", "Weigh all leaves by their probability, or take the best.")


class Core(ExemplarHead):
    settings_type = CoreSettings
    presets: ClassVar = {
        "logo": logo.SCORE | {"lr": 3e-3, "weight_decay": 1e-5, "node_width": 256, "readout": "argmax"}
    }
    settings: CoreSettings
    edges: Tensor  # of the leaves' intervals of differences, ascending

    def __init__(self, settings: CoreSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths, (settings.width,))
        self.tree = Tree(2 * settings.width + 1, settings.node_width, settings.depth)
        self.register_buffer("edges", torch.zeros(2 ** (settings.depth - 1) + 1))

    @classmethod
    def fit_preset(cls, name: str, settings: CoreSettings, features: Mapping[str, FeatureSet]) -> Preset:
        departures = logo.score_departures(settings.guide, features)
        departures.append("the outer leaves end at the largest training difference, not at 100")
        departures.append("the exemplars are drawn once; the authors redraw them at every test")
        if settings.guide == "none":
            return Preset({}, [*departures, "no recipe is published without GOAT; lr is the code's default"])
        rates = {"lr": 3e-7} if logo.is_swin(features) else {"lr": 1e-6, "batch_size": 2}
        return Preset({**rates, "graph_lr": 0.01, "accumulate": 2}, departures)

    def prepare(self, train: Sequence[Example]) -> None:
        """Each interval gets an equal share of the training pairs."""
        super().prepare(train)
        wanted = self.get_buffer("wanted")
        half = len(self.edges) // 2
        gaps = torch.pdist(wanted[:: -(-len(wanted) // MAX_PAIRED_VIDEOS), None], p=1).sort().values
        upper = gaps[torch.arange(1, half + 1) * (len(gaps) - 1) // half]
        self.edges.copy_(torch.cat([-upper.flip(0), upper.new_zeros(1), upper]))

    def encode(self, batch: Batch) -> Tensor:
        return self.encoder.mean(batch)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        both = self.with_partners(batch)
        codes = self.encode(both)
        points = self.wanted_of(both)
        videos = len(batch["index"])
        exemplar_points = points.roll(videos)  # each pair is used in both directions
        log_probabilities, places = self._ask(codes, codes.roll(videos, 0), exemplar_points)
        leaves, wanted_places = self.leaf_of(points - exemplar_points)
        errors = (places.gather(1, leaves[:, None])[:, 0] - wanted_places).square()
        # Squared errors are averaged within a leaf and a direction, and then summed.
        cells = leaves + places.shape[1] * (torch.arange(len(leaves), device=leaves.device) >= videos)
        return 2 * F.nll_loss(log_probabilities, leaves) + (errors / cells.bincount()[cells]).sum()

    def leaf_of(self, differences: Tensor) -> tuple[Tensor, Tensor]:
        """Each one's leaf, and its place there from 0 to 1. An edge belongs to the leaf that is further from zero."""
        half = len(self.edges) // 2
        steps = torch.bucketize(differences.abs(), self.edges[half + 1 : -1], right=True)
        leaves = torch.where(differences >= 0, half + steps, half - 1 - steps)
        spans = self.edges.diff()[leaves]
        return leaves, ((differences - self.edges[leaves]) / torch.where(spans > 0, spans, 1)).clamp(0, 1)

    def difference(self, queries: Tensor, exemplars: Tensor, exemplar_points: Tensor) -> Tensor:
        log_probabilities, places = self._ask(queries, exemplars, exemplar_points)
        by_leaf = self.edges[:-1] + self.edges.diff() * places
        if self.settings.readout == "mean":
            return (log_probabilities.exp() * by_leaf).sum(1)
        return by_leaf.gather(1, log_probabilities.argmax(1, keepdim=True))[:, 0]

    def _ask(self, queries: Tensor, exemplars: Tensor, exemplar_points: Tensor) -> tuple[Tensor, Tensor]:
        return self.tree(torch.cat([exemplars, queries, exemplar_points[:, None] / TOP_SCORE], dim=1))


class Tree(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.root = nn.Linear(inputs, width)
        self.levels = nn.ModuleList(NodeLayers(2**level, width, 2 + 2 * width) for level in range(depth - 1))
        self.leaves = NodeLayers(2 ** (depth - 1), width, 1)

    def forward(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Each leaf's log-probability and its output, both (pairs, leaves)."""
        nodes = self.root(pairs).relu()[None]
        paths = pairs.new_zeros(1, len(pairs), dtype=torch.float32)
        for level in self.levels:
            outputs = level(nodes)  # (nodes, pairs, a choice of branch and both children's features)
            paths = (paths[..., None] + outputs[..., :2].float().log_softmax(-1)).transpose(1, 2).flatten(0, 1)
            nodes = outputs[..., 2:].relu().unflatten(-1, (2, -1)).transpose(1, 2).flatten(0, 1)
        return paths.T, self.leaves(nodes)[..., 0].T.float()


class NodeLayers(nn.Module):
    """One linear layer for each node of a level."""

    def __init__(self, nodes: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(nodes, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(nodes, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)
