from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cache.recipe import key_of
from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, Extractor, path_option
from pipeline.extractors.clips import MAX_CLIPS
from pipeline.extractors.weights import HubWeights, own_file, read_settings, saved_model
from pipeline.people.regions import inside, parse_region
from pipeline.people.verdicts import people_found
from pipeline.sampling import KeyFrames, Sampling, StretchedWindows, WindowMiddles, Windows
from pipeline.video.base import Size, View, scaled

if TYPE_CHECKING:
    import torch

    from pipeline.mmdet_worker import Process
    from pipeline.networks.detector import Detector

DETR = HubWeights(  # Apache-2.0
    "facebook/detr-resnet-50",
    "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
)
MMDET = "mmdet:"
SLOTS = 100  # boxes kept for each key frame: all that DETR can find
MAX_ENLARGEMENT = 2  # more only costs time


@dataclass(frozen=True)
class KeyFrameExtractor(Extractor):
    presets = {"logo": {"clips": 540, "stretch": True}}  # noqa: RUF012
    cheaper = "--clips 16, or a larger --every"

    every: float | None = option(None, "Seconds between key frames. [default: 1]", least=0.001)
    clips: int | None = option(None, "The middle frames of this many spread clips.", least=1, most=MAX_CLIPS)
    stretch: bool = option(False, "With --clips: place the clips by LOGO's rule.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clips and self.every:
            raise InputError("--every and --clips are two ways to place the key frames. Choose one.")
        if self.stretch and not self.clips:
            raise InputError("--stretch needs --clips N.")

    @property
    def placement(self) -> dict[str, Any]:
        return {"every": self.every, "clips": self.clips, "stretch": self.stretch}

    @property
    def asked_placement(self) -> dict[str, Any]:
        """Empty if any key frames will do."""
        return self.placement if self.every or self.clips else {}

    def sampling(self) -> Sampling:
        if not self.clips:
            return KeyFrames(self.every or 1.0)
        return WindowMiddles(StretchedWindows(self.clips) if self.stretch else Windows(hop=None, clips=self.clips))


@dataclass(frozen=True)
class RegionExtractor(Extractor):
    region: str | None = option(
        None, "x1,y1,x2,y2 in 0..1, or a polygon's x,y,x,y,x,y... People whose centre is outside are left out."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_region(self.region)


@dataclass(frozen=True)
class Boxes(RegionExtractor, KeyFrameExtractor):
    """Boxes around the people in each key frame, most confident first."""

    kind = "boxes"
    version = 2
    gpu_batch_size = 8
    unsaved = ("python",)

    model: str = path_option(
        DETR.repo, "A transformers detector: REPO[@REVISION] on the hub, or a folder; or mmdet:CONFIG."
    )
    threshold: float = option(0.5, "Lowest confidence that counts as a person.", least=0, most=1)
    short_side: int | None = option(
        None, "Frame size for the detector; larger finds distant people.", least=64, most=2160
    )
    weights: str | None = path_option(None, "For mmdet: its checkpoint.")
    python: str | None = option(None, "For mmdet: its environment's Python. [default: GROUPACT_MMDET_PYTHON]")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.mmdet_config) != bool(self.weights) or (self.mmdet_config and self.short_side):
            raise InputError("--weights and --model mmdet:CONFIG go together, and the config sets the frames' size.")
        if self.mmdet_config and Path(self.mmdet_config).expanduser().is_file():
            object.__setattr__(self, "model", f"{MMDET}{Path(self.mmdet_config).expanduser().absolute()}")

    @property
    def mmdet_config(self) -> str | None:
        return self.model.removeprefix(MMDET) if self.model.startswith(MMDET) else None

    @property
    def local_weights(self) -> str | None:
        return self.weights or self.model

    def with_weights(self, path: Path) -> "Boxes":
        return self.configure(self.options() | {"weights" if self.mmdet_config else "model": str(path)})

    def settings(self) -> dict[str, Any]:
        own: dict[str, Any] = {"threshold": self.threshold}
        if parse_region(self.region) != parse_region(None):
            own["region"] = parse_region(self.region)
        if self.mmdet_config:  # which always runs in float32
            return {**own, "mmdet": key_of(self._mmdet.description(), 12)}
        return {**own, "short_side": self.short_side, **super().settings()}

    def weight_files(self) -> list[Path]:
        return [own_file(self.weights)] if self.weights else saved_model(self.model, "--model FOLDER", DETR)

    @cached_property
    def _mmdet(self) -> "Process":
        from pipeline.mmdet_worker import Process

        return Process(self.python, str(self.mmdet_config))

    @cached_property
    def _trained_size(self) -> dict[str, int]:
        preprocessing = read_settings(self.weight_files()[1])
        size = preprocessing.get("size", 800)
        if isinstance(size, int):
            return {"shortest_edge": size, "longest_edge": preprocessing.get("max_size", 1333)}
        return {name: pixels for name, pixels in size.items() if pixels}

    def frame_view(self, size: Size) -> View:
        if self.mmdet_config:
            return View(size)
        trained = self._trained_size
        if "height" in trained:  # trained on frames stretched to one shape
            shape = (trained["height"], trained["width"])
            return View(scaled(shape, (self.short_side or min(shape)) / min(shape)))
        if self.short_side:
            return View(scaled(size, self.short_side / min(size)))
        extents = {"shortest_edge": min(size), "longest_edge": max(size), "max_height": size[0], "max_width": size[1]}
        return View(scaled(size, min(MAX_ENLARGEMENT, *(trained[name] / extents[name] for name in trained))))

    def load(self, device: "torch.device") -> Compute:
        detector = self._detector(device)
        region = parse_region(self.region)

        def compute(batch: Batch) -> Arrays:
            boxes = np.zeros((len(batch.frames), SLOTS, 4), np.float32)
            scores = np.zeros(boxes.shape[:2], np.float32)
            valid = np.zeros(boxes.shape[:2], bool)
            for row, (found, confidences) in enumerate(detector.detect(batch.frames[:, 0], self.threshold)):
                is_faulty = ~np.isfinite(found).all(axis=1)  # and so must reach the cache, which refuses it
                kept = np.flatnonzero(inside(region, np.nan_to_num(found)) | is_faulty)[:SLOTS]
                boxes[row, : len(kept)] = found[kept]
                scores[row, : len(kept)] = confidences[kept]
                valid[row, : len(kept)] = True
            return {"boxes": boxes, "scores": scores, "valid": valid}

        return compute

    def counts(self, arrays: Arrays) -> np.ndarray:
        return arrays["valid"].sum(axis=1)

    def summary(self, counts: np.ndarray) -> str:
        return people_found(counts)

    def _detector(self, device: "torch.device") -> "Detector":
        if self.mmdet_config:
            from pipeline.networks.mmdet_detector import MmdetDetector

            return MmdetDetector(self._mmdet, self.weight_files()[0], self.model, device)
        from pipeline.networks.detector import load_detector
        from pipeline.networks.precision import Formats

        formats = Formats.of(device, self.precision, allows_int8=True)
        return load_detector(self.weight_files(), self.model, device, formats)
