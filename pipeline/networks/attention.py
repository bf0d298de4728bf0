"""Attention for inference. With a bias or in 16 bits, torch's fused CPU kernel takes twice as long as this."""

import math
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.networks import onednn

CHUNK_SCORES = 2**19  # that fit a core's L2 cache
LOG2_E = math.log2(math.e)  # powers of two are quicker than those of e
SAFE_TOTALS = (1e-25, 1e25)  # well inside what float32 and bfloat16 hold


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """softmax(q kᵀ + bias) v for (windows, heads, tokens, width) inputs and a (heads, tokens, tokens) bias."""
    if onednn.serves(q) and (bias is not None or q.dtype != torch.float32):
        weighted, totals = _unnormalised(q, k, v, bias)
        least, most = totals.aminmax()
        if SAFE_TOTALS[0] < least and most < SAFE_TOTALS[1]:
            return weighted.div_(totals)
    return F.scaled_dot_product_attention(q, k, v, None if bias is None else bias[None], scale=1.0)


def _unnormalised(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """The values weighted by exp(score), and the total of each query's weights.

    A softmax first takes off each query's largest score, against overflow. That costs more than the powers do.
    """
    windows, heads, queries, _ = q.shape
    weighted = torch.empty(q.shape, dtype=q.dtype)
    totals = torch.empty(windows, heads, queries, 1, dtype=q.dtype)
    bias_share = 0 if bias is None else LOG2_E
    bias = q.new_zeros(heads, queries, 1) if bias is None else bias
    query_step = max(1, CHUNK_SCORES // k.shape[2])
    head_step = max(1, query_step // queries)
    for head, query, window in product(range(0, heads, head_step), range(0, queries, query_step), range(windows)):
        some = slice(head, head + head_step)
        rows = slice(query, query + query_step)
        scores = torch.baddbmm(
            bias[some, rows], q[window, some, rows], k[window, some].mT, beta=bias_share, alpha=LOG2_E
        )
        weights = scores.exp2_()
        torch.sum(weights, -1, keepdim=True, out=totals[window, some, rows])
        torch.bmm(weights, v[window, some], out=weighted[window, some, rows])
    return weighted, totals
