"""The actor encoder, whose learned tokens gather each frame's cells, and the blocks that relate those tokens."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.positions import position_encoding


class TokenEncoder(nn.Module):
    def __init__(self, width: int, tokens: int, blocks: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(tokens, width))
        self.blocks = nn.ModuleList(EncoderBlock(width, heads, feedforward, dropout) for _ in range(blocks))
        self.norm = nn.LayerNorm(width)
        for matrix in self.blocks.parameters():
            if matrix.dim() < 2:
                continue
            nn.init.xavier_uniform_(matrix)

    def forward(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """(frames, H, W, width) to tokens (frames, K, width) and their attention (blocks, frames, K, H, W)."""
        frames, height, width, channels = memory.shape
        cells = memory.flatten(1, 2)
        placed = cells + position_encoding(height, width, channels).to(cells)
        tokens = self.queries.new_zeros(frames, *self.queries.shape)
        attention = []
        for block in self.blocks:
            tokens, weights = block(tokens, self.queries, placed, cells)
            attention.append(weights)
        return self.norm(tokens), torch.stack(attention).unflatten(-1, (height, width))


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.among_tokens = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.over_cells = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.feedforward = nn.Sequential(
            nn.Linear(width, feedforward), nn.ReLU(), nn.Dropout(dropout), nn.Linear(feedforward, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        asking = tokens + queries
        tokens = self.norms[0](tokens + self.dropout(attend(self.among_tokens, asking, tokens)))
        gathered, weights = attend_with_few_queries(self.over_cells, tokens + queries, keys, values)
        tokens = self.norms[1](tokens + self.dropout(gathered))
        return self.norms[2](tokens + self.dropout(self.feedforward(tokens))), weights


def attend(layer: nn.MultiheadAttention, tokens: Tensor, values: Tensor) -> Tensor:
    """Asking for the weights avoids the fused kernel, whose gradient for a dozen tokens is ten times as slow."""
    return layer(tokens, tokens, values, need_weights=True, average_attn_weights=False)[0]


def attend_with_few_queries(
    layer: nn.MultiheadAttention, queries: Tensor, keys: Tensor, values: Tensor
) -> tuple[Tensor, Tensor]:
    """The layer's output, and its weights before dropout, averaged over heads.

    The key and value projections are moved to the queries' side, so the many cells are never projected. The key's
    bias adds the same to all of a query's scores, and so drops out.
    """
    heads, head_width = layer.num_heads, layer.head_dim
    to_query, to_key, to_value = layer.in_proj_weight.chunk(3)
    query_bias, _, value_bias = layer.in_proj_bias.chunk(3)
    asked = F.linear(queries, to_query, query_bias).unflatten(-1, (heads, head_width)) / math.sqrt(head_width)
    probes = torch.einsum("fkhd,hdc->fkhc", asked, to_key.unflatten(0, (heads, head_width)))
    weights = (probes.flatten(1, 2) @ keys.mT).float().softmax(-1)  # (frames, queries * heads, cells)
    kept = F.dropout(weights, layer.dropout, layer.training)
    gathered = (kept.to(values.dtype) @ values).unflatten(1, (-1, heads))
    projected = torch.einsum("fkhc,hdc->fkhd", gathered, to_value.unflatten(0, (heads, head_width)))
    biased = projected + kept.sum(-1).unflatten(1, (-1, heads, 1)) * value_bias.view(heads, head_width)
    return layer.out_proj(biased.flatten(2)), weights.unflatten(1, (-1, heads)).mean(2)


class RelationBlock(nn.Module):
    """Self-attention over (batch, K, width) tokens."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.before = nn.LayerNorm(width)
        self.after = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.before(tokens)
        return self.after(tokens + self.dropout(attend(self.attention, tokens, tokens)))


class TokenConvolutions(nn.Sequential):
    """Convolutions over (clips, T, K, width) tokens, along time and across `across` tokens, then the mean over time."""

    def __init__(self, width: int, layers: int, along: int, across: int, padded: bool) -> None:
        padding = (along // 2, across // 2) if padded else (0, 0)
        pairs = [(nn.Conv2d(width, width, (along, across), padding=padding), nn.ReLU()) for _ in range(layers)]
        super().__init__(*(module for pair in pairs for module in pair))

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens.movedim(-1, 1)).mean(2).mT
