"""What an extraction did."""

from dataclasses import dataclass, field

import numpy as np

from cache.store import FeatureSet
from pipeline.stages import Stage


@dataclass
class StageSummary:
    stage: Stage
    cached: int = 0  # manifest rows
    computed: int = 0
    counts: list[int] = field(default_factory=list)

    @property
    def features(self) -> FeatureSet:
        return self.stage.features

    def __str__(self) -> str:
        line = f"{self.features.handle}: {self.computed:,} computed, {self.cached:,} already in the cache"
        return f"{line}\n  {self.stage.extractor.summary(np.array(self.counts))}" if self.counts else line


@dataclass
class ExtractionSummary:
    stages: list[StageSummary]
    failures: dict[str, str] = field(default_factory=dict)  # the reason for each id

    def of(self, stage: Stage) -> StageSummary:
        return next(each for each in self.stages if each.stage is stage)
