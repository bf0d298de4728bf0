"""Flaming-Net (Nugroho et al., 2024): DFWSGAR with a second, group path, and with optical flow guiding its attention.

Flow enters only the loss, so prediction needs none.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from data_manifests import InputError
from data_manifests.options import option
from heads import distributed
from heads.data.examples import Batch
from heads.data.roles import FLOW, Needs
from heads.models.base import kaiming_linear
from heads.models.label import papers
from heads.models.label.dfwsgar import Dfwsgar, DfwsgarSettings
from heads.models.label.tokens import RelationBlock, TokenConvolutions
from heads.models.pooling import averaged_to
from pipeline.extractors import Maps

GRID_CONVS, GRID_TOKENS = 2, 3  # the group path's layers, and how many tokens each spans
NORM_FLOOR = 1e-8


@dataclass(frozen=True)
class FlamingSettings(DfwsgarSettings):
    group_path: Literal["grid", "mirrored", "off"] = option("grid", "mirrored convolves along time only.")
    stop_gradient: bool = option(True, "Keep the clip's loss from reaching the tokens through the group path.")
    frame_loss: bool = option(True, "Classify each frame too.")
    flow_loss: Literal["contrastive", "l1", "off"] = option("contrastive", "Draws attention to where there is motion.")
    flow_weight: float = option(5.0, "Weight of that loss.", least=0)
    flow_by_doubt: bool = option(False, "Also weigh each clip's by one minus its top probability.")
    token_loss: Literal["contrastive", "l1", "off"] = option("contrastive", "Keeps a token alike from frame to frame.")
    guided_tokens: int = option(6, "How many of the tokens flow guides.", least=1)
    guided_blocks: Literal["all", "first-half", "second-half"] = option("all", "In which blocks it does.")
    temperature: float = option(0.5, "Of both contrastive losses.", least=1e-3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.guided_tokens > self.tokens:
            raise InputError(f"guided_tokens = {self.guided_tokens} must be at most tokens = {self.tokens}.")
        if self.group_path == "grid":
            self.require_room("frames", GRID_CONVS, self.kernel)
            self.require_room("tokens", GRID_CONVS, GRID_TOKENS)


class Flaming(Dfwsgar):
    settings_type = FlamingSettings
    presets: ClassVar = papers.FLAMING
    settings: FlamingSettings

    def __init__(self, settings: FlamingSettings, widths: Mapping[str, int], maps: Maps | None = None) -> None:
        super().__init__(settings, widths, maps)
        if settings.group_path != "off" or settings.frame_loss:
            self.frame_relations = RelationBlock(settings.width, settings.heads, settings.dropout)
        if settings.frame_loss:
            self.frame_classifier = kaiming_linear(settings.width, self.classes)
        if settings.group_path != "off":
            layers, across = (GRID_CONVS, GRID_TOKENS) if settings.group_path == "grid" else (settings.convs, 1)
            self.group_convs = TokenConvolutions(settings.width, layers, settings.kernel, across, settings.padded)
            self.group_classifier = kaiming_linear(settings.width, self.classes)

    @classmethod
    def needs(cls, settings: FlamingSettings) -> Needs:  # type: ignore[override]
        needs = super().needs(settings)
        return needs if settings.flow_loss == "off" else replace(needs, roles={**needs.roles, "flow": FLOW})

    def logits(self, tokens: Tensor) -> Tensor:
        return self._both_paths(tokens)[0]

    def representation(self, tokens: Tensor) -> Tensor:
        groups = [] if self.settings.group_path == "off" else [self._group(self._related(tokens))]
        return torch.cat([super().representation(tokens), *groups], dim=1)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return torch.stack(list(self.losses(batch).values())).sum()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        target = batch["target"]
        tokens, attention = self.encode(batch)
        logits, related = self._both_paths(tokens)
        losses = {"clip": F.cross_entropy(logits, target)}
        if settings.frame_loss:
            by_frame = self.frame_classifier(related.mean(2)).float()
            losses["frame"] = F.cross_entropy(by_frame.flatten(0, 1), target.repeat_interleave(tokens.shape[1]))
        with torch.autocast(tokens.device.type, enabled=False):
            if settings.token_loss != "off":
                losses["token"] = token_loss(tokens.float(), settings.token_loss, settings.temperature)
            if settings.flow_loss != "off":
                height, width = attention.shape[-2:]
                flow = averaged_to(averaged_to(batch["flow"], width, axis=-1), height, axis=-2)
                others = distributed.of_the_others(flow[batch["counts"]] if "counts" in batch else flow)
                by_frame = flow_loss(self.guided(attention), flow, settings.flow_loss, settings.temperature, others)
                # A few clips are soon all classified with confidence, and the paper's weight then ends the guidance.
                uncertainty = 1 - logits.detach().softmax(-1).amax(-1, keepdim=True)
                losses["flow"] = (
                    settings.flow_weight * (by_frame * uncertainty if settings.flow_by_doubt else by_frame).mean()
                )
        return losses

    def guided(self, attention: Tensor) -> Tensor:
        """The guided tokens' mean attention in the guided blocks: (blocks, clips, T, H, W)."""
        blocks = len(attention)
        halves = {"all": slice(None), "first-half": slice((blocks + 1) // 2), "second-half": slice(blocks // 2, None)}
        return attention[halves[self.settings.guided_blocks], :, :, : self.settings.guided_tokens].mean(3)

    def _both_paths(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The clip's logits, and the tokens as related within each frame."""
        logits = super().logits(tokens)
        related = self._related(tokens)
        if self.settings.group_path != "off":
            logits = (logits + self.group_classifier(self._group(related))) / 2
        return logits, related

    def _related(self, tokens: Tensor) -> Tensor:
        if not hasattr(self, "frame_relations"):
            return tokens
        return self.frame_relations(tokens.flatten(0, 1)).view(tokens.shape)

    def _group(self, related: Tensor) -> Tensor:
        return self.group_convs(related.detach() if self.settings.stop_gradient else related).mean(1)


def flow_loss(attention: Tensor, flow: Tensor, kind: str, temperature: float, others: Sequence[Tensor] = ()) -> Tensor:
    """(blocks, clips, T, H, W) against (clips, T, H, W), to (clips, T).

    All other frames in the batch are negatives, and so are those of `others`, the flow in the other processes.
    """
    anchors = attention.flatten(1, 2).flatten(2)
    maps = flow.flatten(0, 1).flatten(1)
    if kind == "l1":
        rows = (anchors - F.normalize(maps, p=1, dim=-1, eps=NORM_FLOOR)).abs().sum(-1)
    else:
        rows = _contrast(_cosines(anchors, torch.cat([flow, *others]).flatten(0, 1).flatten(1)) / temperature)
    return rows.mean(0).view(flow.shape[:2])


def token_loss(tokens: Tensor, kind: str, temperature: float) -> Tensor:
    """From (clips, T, K, width): each token should be more like itself in the next frame than like the others."""
    if tokens.shape[1] < 2:
        return tokens.new_zeros(())
    if kind == "l1":
        return F.l1_loss(tokens[:, :-1], tokens[:, 1:])
    scores = _cosines(tokens[:, :-1], tokens[:, 1:]) / temperature
    return (_contrast(scores) + _contrast(scores.mT)).mean() / 2


def _cosines(a: Tensor, b: Tensor) -> Tensor:
    return F.normalize(a, dim=-1, eps=NORM_FLOOR) @ F.normalize(b, dim=-1, eps=NORM_FLOOR).mT


def _contrast(scores: Tensor) -> Tensor:
    """Each row's loss, where the diagonal is the positive pair. As in the paper, it is not in the denominator."""
    positives = scores.diagonal(dim1=-2, dim2=-1)
    if scores.shape[-1] < 2:
        return positives * 0
    diagonal = torch.eye(*scores.shape[-2:], dtype=torch.bool, device=scores.device)
    return scores.masked_fill(diagonal, -math.inf).logsumexp(-1) - positives
