"""torchvision's RAFT (Teed and Deng, 2020), upsampling only its last refinement.

Convolutions run in the given number format. Coordinates and correlations stay in float32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import optical_flow
from torchvision.models.optical_flow._utils import make_coords_grid, upsample_flow
from torchvision.models.optical_flow.raft import CorrBlock

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Conv, fold_norms

REFINEMENTS = 12
SIDE_MULTIPLE, LEAST_SIDE = 8, 128


class Raft(nn.Module):
    def __init__(self, checkpoint: Checkpoint, small: bool) -> None:
        super().__init__()
        self.network = (optical_flow.raft_small if small else optical_flow.raft_large)().eval().requires_grad_(False)
        checkpoint.load_into(self.network)
        fold_norms(self.network.context_encoder, torch.zeros(1, 3, LEAST_SIDE, LEAST_SIDE))
        for name, conv in list(self.network.named_modules()):
            if type(conv) is nn.Conv2d:
                self.network.set_submodule(name, Conv(conv.weight, conv.bias, conv.stride, conv.padding))  # type: ignore[arg-type]

    def fitted_size(self, size: list[int]) -> list[int]:
        return [max(LEAST_SIDE, side + -side % SIDE_MULTIPLE) for side in size]

    def forward(self, pairs: Tensor) -> Tensor:
        """(batch, 2, RGB, height, width) in 0..255 to (batch, 2, height, width): pixels rightward and downward."""
        network, frames = self.network, pairs / 127.5 - 1
        features = network.feature_encoder(frames.flatten(0, 1)).unflatten(0, (-1, 2)).float().contiguous()
        correlations = CorrBlock(num_levels=network.corr_block.num_levels, radius=network.corr_block.radius)
        correlations.build_pyramid(features[:, 0], features[:, 1])  # it holds state, so threads cannot share one
        width = network.update_block.hidden_state_size
        context = network.context_encoder(frames[:, 0])
        hidden, context = context[:, :width].tanh(), F.relu(context[:, width:])
        grid = make_coords_grid(len(pairs), *hidden.shape[2:]).to(pairs.device)
        flow = torch.zeros_like(grid)
        for _ in range(REFINEMENTS):
            nearby = correlations.index_pyramid(grid + flow)
            hidden, step = network.update_block(hidden, context, nearby, flow.to(hidden.dtype))
            flow = flow + step
        mask = network.mask_predictor(hidden).float().contiguous() if network.mask_predictor else None
        return upsample_flow(flow.contiguous(), mask)
