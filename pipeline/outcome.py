"""What an extraction did."""

from dataclasses import dataclass, field

import numpy as np

from cache.store import FeatureSet
from pipeline.stages import Stage


@dataclass
class StageOutcome:
    stage: Stage
    cached: int = 0  # manifest rows
    computed: int = 0
    tallies: list[int] = field(default_factory=list)

    @property
    def features(self) -> FeatureSet:
        return self.stage.features

    def __str__(self) -> str:
        line = f"{self.features.handle}: {self.computed:,} computed, {self.cached:,} already in the cache"
        return f"{line}\n  {self.stage.extractor.summary(np.array(self.tallies))}" if self.tallies else line


@dataclass
class Outcome:
    stages: list[StageOutcome]
    failures: dict[str, str] = field(default_factory=dict)  # the reason for each id

    def of(self, stage: Stage) -> StageOutcome:
        return next(each for each in self.stages if each.stage is stage)
