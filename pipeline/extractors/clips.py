"""Options shared by the extractors that give one vector for each window of frames."""

from dataclasses import dataclass
from typing import Any, Literal

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Extractor
from pipeline.sampling import Sampling, StretchedWindows, Windows
from pipeline.video.base import Size, View, scaled

SIDE = 224
SIDE_BEFORE_CROP = 256
MAX_CLIPS = 100_000
MAX_SPAN = 4096


@dataclass(frozen=True)
class ClipExtractor(Extractor):
    cheaper = "--clips 32, or a larger --hop"

    fps: float = option(25.0, "Rate at which frames are taken, whatever the video's own.", least=0.01, most=1000)
    window: int = option(16, "Frames in a clip.", least=8, most=256)
    stride: int = option(1, "Step between a clip's frames.", least=1, most=1000)
    hop: int = option(10, "Step between clips, in frames.", least=1, most=1_000_000)
    clips: int | None = option(None, "This many clips, spread over each video.", least=1, most=MAX_CLIPS)
    centered: bool = option(False, "Centre a clip on every hop-th frame.")
    stretch: bool = option(False, "With --clips: speed each video up or down until the clips fill it, as LOGO does.")
    view: Literal["full", "center"] = option("full", "The whole picture, or the usual centre crop.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stretch and not self.clips:
            raise InputError("--stretch needs --clips N.")
        if self.window * self.stride > MAX_SPAN:
            raise InputError(f"--window times --stride may be at most {MAX_SPAN:,}. For longer clips, lower --fps.")
        if self.centered and self.clips:
            raise InputError("--centered and --clips are two ways to place the clips. Choose one.")

    def sampling(self) -> Sampling:
        if self.clips and self.stretch:
            return StretchedWindows(self.clips, self.window, self.stride, self.hop)
        return Windows(self.fps, self.window, self.stride, None if self.clips else self.hop, self.clips, self.centered)

    @property
    def side(self) -> int:
        return SIDE

    def frame_view(self, size: Size) -> View:
        if self.view == "full":
            return View((self.side, self.side))
        return View(scaled(size, SIDE_BEFORE_CROP * self.side / SIDE / min(size)), crop=(self.side, self.side))

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "view": self.view}
