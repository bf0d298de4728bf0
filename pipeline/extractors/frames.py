"""Options shared by the extractors that give one map for each sampled frame."""

import re
from dataclasses import dataclass
from typing import Any

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Extractor
from pipeline.video.base import Size, View

SIDES = range(32, 4097)
PAPER_FRAMES = {"nba": {"frames": "18", "size": "720x1280"}, "volleyball": {"frames": "10", "size": "720x1280"}}


@dataclass(frozen=True)
class FrameExtractor(Extractor):
    frames: str = option("18", "How many frames to spread over each video, or all.")
    size: str = option("360x640", "Height x width to which frames are resized.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"all|[1-9]\d{0,5}", self.frames):
            raise InputError(f"frames = {self.frames}: expected a number from 1 to 999999, or all.")
        if not re.fullmatch(r"\d+[xX]\d+", self.size) or any(side not in SIDES for side in self.frame_size):
            raise InputError(f"size = {self.size}: expected HEIGHTxWIDTH, each from {SIDES[0]} to {SIDES[-1]}.")

    @property
    def frame_size(self) -> Size:
        height, width = map(int, self.size.lower().split("x"))
        return height, width

    @property
    def frame_count(self) -> int | None:
        return None if self.frames == "all" else int(self.frames)

    def frame_view(self, size: Size) -> View:
        return View(self.frame_size)

    def settings(self) -> dict[str, Any]:
        return {"size": list(self.frame_size), **super().settings()}
