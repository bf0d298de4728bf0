"""GOAT (Zhang et al., 2023): a graph over each clip's actors decides how the clips attend to each other."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_manifests import InputError
from heads.models.base import kaiming_linear

LOGO_CLIPS = 540  # of a LOGO routine; longer videos are averaged down to this
REGRESSORS = ("usdl", "core", "tsa", "action-net", "gdlt")


def guided_regressor(options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """`goat` is one of the score heads, with a guide."""
    options = {"guide": "group", **options}
    regressor = str(options.pop("regressor", "usdl")).lower()
    if regressor not in REGRESSORS:
        raise InputError(f"regressor = {regressor}: choose one of {', '.join(REGRESSORS)}.")
    if str(options["guide"]).lower() == "none":
        raise InputError(f"GOAT needs a guide. Without one, the head is `{regressor}`.")
    return regressor, options


class RelationGraph(nn.Module):
    """One layer of several actor relation graphs (Wu et al., 2019), each with its own weights."""

    def __init__(self, width: int, graphs: int, relation_width: int, reach: float) -> None:
        super().__init__()
        self.graphs = graphs
        self.reach = reach
        self.theta, self.phi = (kaiming_linear(width, graphs * relation_width) for _ in range(2))
        self.transform = kaiming_linear(width, self.graphs * width, bias=False)
        self.norm_weight = nn.Parameter(torch.ones(self.graphs, width))
        self.norm_bias = nn.Parameter(torch.zeros(self.graphs, width))

    def forward(self, actors: Tensor, centres: Tensor, valid: Tensor) -> Tensor:
        """Each frame's group vector (frames, width), which is zero where nobody is seen.

        `actors` (people, width) holds the valid slots only; `centres` is (frames, slots, 2).
        """
        total = x = _in_slots(actors, valid)
        # One graph at a time, since all at once would not fit in a CPU's caches.
        graphs = self._edges(x, centres, valid), self.transform.weight.chunk(self.graphs)
        for edges, transform, gain, shift in zip(*graphs, self.norm_weight, self.norm_bias, strict=True):
            gathered = edges @ F.linear(x, transform)
            total = total + F.layer_norm(gathered, gain.shape, gain.to(gathered), shift.to(gathered)).relu_()
        return (total * valid[..., None]).sum(1) / valid.sum(1, keepdim=True).clamp(min=1)

    def mean_edges(self, actors: Tensor, centres: Tensor, valid: Tensor) -> Tensor:
        """(frames, slots, slots): how much each actor takes from each, over all graphs."""
        return torch.stack(list(self._edges(_in_slots(actors, valid), centres, valid))).mean(0)

    def _edges(self, x: Tensor, centres: Tensor, valid: Tensor) -> Iterator[Tensor]:
        near = (centres[:, :, None] - centres[:, None]).norm(dim=-1) <= self.reach
        allowed = (near & valid[:, None]) | torch.eye(valid.shape[1], dtype=torch.bool, device=valid.device)
        weights = [self.theta.weight, self.theta.bias, self.phi.weight, self.phi.bias]
        for parts in zip(*(each.chunk(self.graphs) for each in weights), strict=True):
            theta = F.linear(x, *parts[:2])
            phi = F.linear(x, *parts[2:])
            yield (theta @ phi.mT / math.sqrt(theta.shape[-1])).masked_fill(~allowed, -math.inf).softmax(-1)


def _in_slots(actors: Tensor, valid: Tensor) -> Tensor:
    return actors.new_zeros(*valid.shape, actors.shape[1]).index_put_((valid,), actors)


class TemporalFusion(nn.Module):
    """Attention whose queries and keys come from the guide alone, and whose values are the clips.

    With `positions`, the norm is the authors': a batch norm whose channels are that many clip positions.
    """

    def __init__(self, guide_width: int, width: int, layers: int, heads: int, positions: int | None = None) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(guide_width, width) for _ in range(2))
        self.layers = nn.ModuleList(FusionLayer(width, heads, positions) for _ in range(layers))

    def forward(self, clips: Tensor, guide: Tensor, seen: Tensor) -> Tensor:
        """`seen` (batch, rows or 1, rows) says which clips each may attend to."""
        queries = self.query(guide)
        keys = self.key(guide)
        for layer in self.layers:
            queries, keys, clips = layer(queries, keys, clips, seen)
        return clips

    def attention(self, guide: Tensor, seen: Tensor) -> Tensor:
        """(batch, rows): how much the clips draw on each, over all layers and heads. 1 is an even share."""
        queries = self.query(guide)
        keys = self.key(guide)
        drawn = []
        for layer in cast(Iterable[FusionLayer], self.layers):
            queries = layer.query(queries)
            keys = layer.key(keys)
            q = layer.by_head(queries)
            k = layer.by_head(keys)
            drawn.append((q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~seen[:, None], -math.inf).softmax(-1).sum(2))
        return torch.cat(drawn, dim=1).mean(1)


class FusionLayer(nn.Module):
    def __init__(self, width: int, heads: int, positions: int | None) -> None:
        super().__init__()
        self.heads = heads
        self.positions = positions
        self.query, self.key = (kaiming_linear(width, width, bias=False) for _ in range(2))
        self.norm = nn.BatchNorm1d(positions) if positions else nn.LayerNorm(width)
        self.out = kaiming_linear(width, width)

    def forward(self, queries: Tensor, keys: Tensor, clips: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries = self.query(queries)
        keys = self.key(keys)
        q, k, v = map(self.by_head, (queries, keys, clips))
        mixed = clips + F.scaled_dot_product_attention(q, k, v, seen[:, None]).transpose(1, 2).flatten(2)
        normed = self.norm(mixed.reshape(-1, self.positions or mixed.shape[1], mixed.shape[2]))
        return queries, keys, self.out(normed.view(mixed.shape))

    def by_head(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.heads, -1)).transpose(1, 2)
