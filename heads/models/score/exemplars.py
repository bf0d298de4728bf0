"""Heads that score a video by comparing it with training videos of its category, whose scores are known."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from data_manifests.errors import count
from data_manifests.options import option
from heads.data.examples import Batch, Example, collate
from heads.models.score.base import ScoreHead, ScoreSettings

log = logging.getLogger("groupact")


@dataclass(frozen=True)
class ExemplarSettings(ScoreSettings):
    exemplars: int = option(10, "Training videos of its category that a video is compared with.", least=1, most=1000)


class ExemplarHead(ScoreHead):
    """The exemplars are drawn once, and their codes are saved with the weights.

    Their table has a line for each category of the training set, and a last one, drawn from all, for any other.
    """

    settings: ExemplarSettings
    codes: Tensor  # (lines, exemplars, ...)
    exemplar_points: Tensor  # (lines, exemplars)
    filled: Tensor  # false where a category has fewer videos

    def __init__(
        self, settings: ExemplarSettings, widths: Mapping[str, int], code_shape: tuple[int, ...], chunks: int = 1
    ) -> None:
        super().__init__(settings, widths, chunks)
        table = (widths["categories"] + 1, settings.exemplars)
        self.register_buffer("codes", torch.zeros(*table, *code_shape))
        self.register_buffer("exemplar_points", torch.zeros(table))
        self.register_buffer("filled", torch.zeros(table, dtype=torch.bool))
        self._train_set: list[Example] = []
        self._drawn: list[list[int]] = []
        self._codes_are_current = True

    def encode(self, batch: Batch) -> Tensor:
        """All that a comparison needs of each video: (batch, *code_shape)."""
        raise NotImplementedError

    def difference(self, queries: Tensor, exemplars: Tensor, exemplar_points: Tensor) -> Tensor:
        """By how many points each query is better than its exemplar."""
        raise NotImplementedError

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        last = len(self.filled) - 1
        if last > 1 and (bare := sum(not each.category and each.inputs["category"][0] == last for each in examples)):
            log.warning(f"No category is given for {count(bare, 'video')}, so the exemplars are of all categories.")

    def prepare(self, train: Sequence[Example]) -> None:
        super().prepare(train)
        self._train_set = list(train)
        self._categories = torch.tensor([int(example.inputs["category"][0]) for example in train])
        self._order = torch.randperm(len(train))
        self.keep_to(range(len(train)))

    def keep_to(self, places: Sequence[int]) -> None:
        self._codes_are_current = False
        self._allowed = torch.isin(torch.arange(len(self._train_set)), torch.tensor(places))
        order = self._order[self._allowed[self._order]]
        pools = [order[self._categories[order] == line] for line in range(len(self.filled) - 1)]
        self._drawn = [(pool if len(pool) else order)[: self.settings.exemplars].tolist() for pool in [*pools, order]]
        self.filled.zero_()
        for line, drawn in enumerate(self._drawn):
            self.filled[line, : len(drawn)] = True
            self.exemplar_points[line, : len(drawn)] = self.get_buffer("wanted")[drawn]

    def with_partners(self, batch: Batch) -> Batch:
        """The batch's videos, and after them one other training video for each, of its category if there is one."""
        own = batch["index"].cpu()
        others = (torch.arange(len(self._train_set)) != own[:, None]) & self._allowed
        alike = others & (self._categories == self._categories[own, None])
        partners = torch.where(alike.any(1, keepdim=True), alike, others).float().multinomial(1)[:, 0]
        return self._batch_of([*own.tolist(), *partners.tolist()])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not mode and not self._codes_are_current:
            with torch.no_grad():
                codes = {index: self.encode(self._batch_of([index]))[0] for index in set().union(*self._drawn)}
            for line, drawn in enumerate(self._drawn):
                self.codes[line, : len(drawn)] = torch.stack([codes[index] for index in drawn])
        self._codes_are_current = not mode
        return self

    def estimate(self, batch: Batch) -> Tensor:
        lines = batch["category"][:, 0]
        filled = self.filled[lines]
        points = self.exemplar_points[lines]
        queries = self.encode(batch)[filled.nonzero()[:, 0]]
        votes = points[filled] + self.difference(queries, self.codes[lines][filled], points[filled])
        return torch.zeros_like(points).masked_scatter(filled, votes).sum(1) / filled.sum(1)

    def _batch_of(self, indices: list[int]) -> Batch:
        batch = collate([self._train_set[index] for index in indices]) | {"index": torch.tensor(indices)}
        return {name: tensor.to(self.codes.device) for name, tensor in batch.items()}
