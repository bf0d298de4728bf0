"""FlowNet2 (Ilg et al., 2017) with NVIDIA's tensor names, and its three custom CUDA layers in plain PyTorch.

Convolutions run in the module's number format. Flow fields and warps stay in float32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import LEAKY_SLOPE, Activation, Conv
from pipeline.networks.mmflow_names import is_mmflow, with_nvidia_names

FLOW_SCALE = 20
SIDE_MULTIPLE = 64
REACH, REACH_STEP = 20, 2  # the correlation's displacements, in cells

# Each encoder level is a list of convolutions, and the first of each level but `conv0` halves the size.
TAIL = [["conv4", "conv4_1"], ["conv5", "conv5_1"], ["conv6", "conv6_1"]]
S_LEVELS = [["conv1"], ["conv2"], ["conv3", "conv3_1"], *TAIL]
FUSION_LEVELS = [["conv0"], ["conv1", "conv1_1"], ["conv2", "conv2_1"]]
SD_LEVELS = [*FUSION_LEVELS, ["conv3", "conv3_1"], *TAIL]


class FlowNet2(nn.Module):
    """mmflow trained its weights with four other conventions, which are followed when its names are found."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.mmflow = is_mmflow(checkpoint)
        checkpoint = with_nvidia_names(checkpoint) if self.mmflow else checkpoint
        self.flownetc = CorrelationNet(checkpoint, "flownetc", summed=self.mmflow)
        self.flownets_1 = UNet(checkpoint, "flownets_1", S_LEVELS, range(6, 1, -1))
        self.flownets_2 = UNet(checkpoint, "flownets_2", S_LEVELS, range(6, 1, -1))
        self.flownets_d = UNet(checkpoint, "flownets_d", SD_LEVELS, range(6, 1, -1), inter_convs=True)
        self.fusion = UNet(checkpoint, "flownetfusion", FUSION_LEVELS, range(2, -1, -1), inter_convs=True)

    def fitted_size(self, size: list[int]) -> list[int]:
        return [side + -side % SIDE_MULTIPLE for side in size]

    def forward(self, pairs: Tensor) -> Tensor:
        """(batch, 2, RGB, height, width) in 0..255 to (batch, 2, height, width): pixels rightward and downward."""
        pairs = pairs.flip(2) if self.mmflow else pairs - pairs.mean((1, 3, 4), keepdim=True)
        first, second = (pairs / 255).unbind(1)

        large = self.flownetc(first, second)
        for refiner in (self.flownets_1, self.flownets_2):
            flow = F.interpolate(large * FLOW_SCALE, scale_factor=4, mode="bilinear")
            warped = _warp(second, flow)
            large = refiner(first, second, warped, flow / FLOW_SCALE, _length(first - warped))
        large = F.interpolate(large * FLOW_SCALE, scale_factor=4)
        small_scale = FLOW_SCALE if self.mmflow else 1 / FLOW_SCALE  # the original divides, and was trained so
        small = F.interpolate(self.flownets_d(first, second) * small_scale, scale_factor=4)
        errors = [_length(first - _warp(second, flow)) for flow in (small, large)]
        return self.fusion(first, small, large, _length(small), _length(large), *errors)


class UNet(nn.Module):
    """An encoder, and a decoder that refines the flow over the given levels, coarsest first."""

    def __init__(
        self, checkpoint: Checkpoint, name: str, levels: list[list[str]], decoded: range, inter_convs: bool = False
    ) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(*(_encoder_conv(checkpoint, name, layer) for layer in level)) for level in levels
        )
        self.top_flow = _conv(checkpoint, f"{name}.predict_flow{decoded[0]}")
        self.decoder = nn.ModuleList(Refinement(checkpoint, name, level, inter_convs) for level in decoded[1:])

    def forward(self, *inputs: Tensor) -> Tensor:
        maps = [_join(inputs, self.top_flow.weight.dtype)]
        for level in self.encoder:
            maps.append(level(maps[-1]))
        return self.decode(maps)

    def decode(self, maps: list[Tensor]) -> Tensor:
        x = maps.pop()
        flow = self.top_flow(x)
        for refinement in self.decoder:
            x, flow = refinement(maps.pop(), x, flow)
        return flow.to(torch.float32, memory_format=torch.contiguous_format)


class CorrelationNet(UNet):
    def __init__(self, checkpoint: Checkpoint, name: str, summed: bool) -> None:
        super().__init__(checkpoint, name, [["conv1"], ["conv2"], ["conv3"], ["conv3_1"], *TAIL], range(6, 1, -1))
        self.redirect = _conv(checkpoint, f"{name}.conv_redir.0", activation="leaky_relu")
        self.summed = summed

    def forward(self, *inputs: Tensor) -> Tensor:
        dtype = self.top_flow.weight.dtype
        batch = len(inputs[0])
        quarter = self.encoder[1](self.encoder[0](torch.cat(inputs).to(dtype)))
        first, second = self.encoder[2](quarter).split(batch)
        products = _correlate(first if self.summed else first / first.shape[1], second)
        x = _join([self.redirect(first), F.leaky_relu_(products, LEAKY_SLOPE)], dtype)
        maps = [quarter[:batch]]
        for level in list(self.encoder)[3:]:
            x = level(x)
            maps.append(x)
        return self.decode(maps)


class Refinement(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str, level: int, inter_conv: bool) -> None:
        super().__init__()
        self.up_maps = Upsample(checkpoint, f"{name}.deconv{level}.0", "leaky_relu")
        biased = name not in ("flownets_1", "flownets_2")
        self.up_flow = Upsample(checkpoint, f"{name}.upsampled_flow{level + 1}_to_{level}", "none", biased)
        self.predict = nn.Sequential(_conv(checkpoint, f"{name}.predict_flow{level}"))
        if inter_conv:
            self.predict.insert(0, _conv(checkpoint, f"{name}.inter_conv{level}.0"))

    def forward(self, skip: Tensor, x: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
        x = _join([skip, self.up_maps(x), self.up_flow(flow)], x.dtype)
        return x, self.predict(x)


class Upsample(nn.Module):
    """A transposed convolution (kernel 4, stride 2, padding 1), as a 2x2 convolution for each output phase."""

    def __init__(self, checkpoint: Checkpoint, name: str, activation: Activation, biased: bool = True) -> None:
        super().__init__()
        weight = checkpoint.take(f"{name}.weight")  # (in, out, 4, 4)
        taps = weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).flip(2, 4)  # (in, out, tap, phase, tap, phase)
        bias = checkpoint.take(f"{name}.bias").repeat(4) if biased else None
        self.conv = Conv(taps.permute(3, 5, 1, 0, 2, 4).flatten(0, 2), bias, padding=(1, 1), activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        phases = self.conv(x).movedim(1, -1).unflatten(3, (2, -1))  # (batch, h + 1, w + 1, row phase, 2 * out)
        batch, rows, columns = phases.shape[:3]
        woven = phases.transpose(2, 3).reshape(batch, 2 * rows, 2 * columns, -1)
        return woven[:, 1:-1, 1:-1].movedim(-1, 1)


def _correlate(first: Tensor, second: Tensor) -> Tensor:
    """Dot products of each cell of `first` with 21x21 cells of `second` around it: (batch, 441, height, width).

    One matrix product for each vertical displacement matches whole rows, and the band near its diagonal is kept.
    """
    batch, _, height, width = first.shape
    steps = 2 * REACH // REACH_STEP + 1
    reach = REACH // REACH_STEP

    def by_parity(x: Tensor) -> Tensor:  # a column meets only columns of its own parity
        return x.unflatten(3, (-1, REACH_STEP)).permute(2, 0, 4, 3, 1).contiguous()  # (rows, batch, 2, columns, C)

    queries = by_parity(first)
    keys = F.pad(by_parity(second), (0, 0, reach, reach))
    out = first.new_zeros(height, batch, REACH_STEP, width // REACH_STEP, steps, steps)
    for step, shift in enumerate(range(-REACH, REACH + 1, REACH_STEP)):
        top = max(0, -shift)
        bottom = min(height, height - shift)
        if top < bottom:
            products = queries[top:bottom] @ keys[top + shift : bottom + shift].mT
            out[top:bottom, ..., step, :] = products.unfold(-1, steps, 1).diagonal(dim1=-3, dim2=-2).mT
    return out.permute(1, 0, 3, 2, 4, 5).reshape(batch, height, width, -1).movedim(-1, 1)


def _warp(image: Tensor, flow: Tensor) -> Tensor:
    height, width = image.shape[2:]
    x = (flow[:, 0] + torch.arange(width, device=flow.device)) * (2 / (width - 1)) - 1
    y = (flow[:, 1] + torch.arange(height, device=flow.device)[:, None]) * (2 / (height - 1)) - 1
    return F.grid_sample(image, torch.stack([x, y], dim=-1), padding_mode="border", align_corners=True)


def _length(x: Tensor) -> Tensor:
    return x.square().sum(1, keepdim=True).sqrt_()


def _join(parts: list[Tensor] | tuple[Tensor, ...], dtype: torch.dtype) -> Tensor:
    """Concatenate channels into a channels-last tensor."""
    if parts[0].is_contiguous():  # planes: join them first, and interleave once
        return torch.cat([part.to(dtype) for part in parts], dim=1).contiguous(memory_format=torch.channels_last)
    return torch.cat([part.movedim(1, -1) for part in parts], dim=-1).movedim(-1, 1)


def _conv(checkpoint: Checkpoint, name: str, stride: int = 1, activation: Activation = "none") -> Conv:
    return Conv(checkpoint.take(f"{name}.weight"), checkpoint.take(f"{name}.bias"), stride, activation=activation)


def _encoder_conv(checkpoint: Checkpoint, network: str, layer: str) -> Conv:
    stride = 1 if layer == "conv0" or layer.endswith("_1") else 2
    return _conv(checkpoint, f"{network}.{layer}.0", stride, "leaky_relu")
