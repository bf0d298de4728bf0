"""Which frames make up each row, and which stretch of time the row stands for."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from cache.repeats import distinct_steps
from pipeline.video.base import VideoError

TIME_TOLERANCE = 1e-3  # seconds; Matroska and FLV round their timestamps to this
LATE_END_ALLOWED = 1.0  # seconds that a row's end may lie past the video's, from rounding
MAX_STEPS = 20_000_000
MAX_PLANNED_FRAMES = 100_000_000
LOGO_CLIP_FRAMES = 16
FRAMES_PER_RUN = 4
MAX_PASS_FRAMES = 72


@dataclass(frozen=True)
class Steps:
    frames: np.ndarray  # (items, frames per item) frame numbers in the file; an item is one input of the network
    times: np.ndarray  # (rows, 2) start and end, in seconds on the file's clock
    steps_per_item: int = 1  # the last item may give more rows than are left

    def without_repeats(self) -> "Steps":
        """A short video may have fewer different rows than were asked for."""
        kept = distinct_steps(self.times)
        return Steps(self.frames[kept], self.times[kept])


@dataclass(frozen=True)
class Part:
    """The stretch of a video that a manifest row uses."""

    edges: np.ndarray  # of the whole video
    start: float
    end: float

    @classmethod
    def of(cls, edges: np.ndarray, start: float, end: float | None) -> "Part":
        duration = float(edges[-1])
        if start > 0 and start >= duration - TIME_TOLERANCE:
            raise VideoError(f"the row starts at {start:g} s, but the video lasts {duration:.2f} s")
        if end is not None and end > duration + LATE_END_ALLOWED:
            raise VideoError(f"the row ends at {end:g} s, but the video lasts {duration:.2f} s")
        return cls(edges, start, duration if end is None else min(end, duration))

    @cached_property
    def numbers(self) -> np.ndarray:
        """The frames that are on screen at some moment of the part."""
        first = int(np.searchsorted(self.edges[:-1], self.start + TIME_TOLERANCE, side="right")) - 1
        stop = int(np.searchsorted(self.edges[:-1], self.end - TIME_TOLERANCE))
        return np.arange(first, max(stop, first + 1))

    def length_at(self, fps: float) -> int:
        if (length := max(1, math.ceil((self.end - self.start - TIME_TOLERANCE) * fps))) > MAX_STEPS:
            raise VideoError(
                f"it would have {length:,} steps of time, and the limit is {MAX_STEPS:,}; use a lower rate"
            )
        return length

    def frames_at(self, seconds: np.ndarray) -> np.ndarray:
        numbers = self.numbers
        return (np.searchsorted(self.edges, seconds + TIME_TOLERANCE, side="right") - 1).clip(numbers[0], numbers[-1])

    def rows(self, frames: np.ndarray) -> Steps:
        """Steps that last from their first frame to their last."""
        times = np.stack([self.edges[frames[:, 0]], self.edges[frames[:, -1] + 1]], axis=1)
        return Steps(frames, times.clip(self.start, self.end))


class Sampling:
    rule: ClassVar[str]  # its name in recipes

    def rows(self, part: Part) -> Steps:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        return {"sampling": self.rule, **vars(self)}


@dataclass(frozen=True)
class Windows(Sampling):
    """Windows of frames at a fixed rate: one every `hop` frames, or `clips` of them spread evenly."""

    rule = "windows"

    fps: float = 25.0
    window: int = 16
    stride: int = 1
    hop: int | None = 10
    clips: int | None = None
    centered: bool = False

    def rows(self, part: Part) -> Steps:
        length = part.length_at(self.fps)
        span = (self.window - 1) * self.stride + 1
        spare = max(0, length - span)
        hop = self.hop or 1
        if self.clips:
            firsts = np.linspace(0, spare, self.clips).round().astype(int) if self.clips > 1 else np.array([spare // 2])
        elif self.centered:
            firsts = np.arange(0, length, hop) - span // 2
        else:
            firsts = np.minimum(np.arange(1 + math.ceil(spare / hop)) * hop, length - 1)
        if len(firsts) * self.window > MAX_PLANNED_FRAMES:
            raise VideoError(f"its clips would hold over {MAX_PLANNED_FRAMES:,} frames in all; use a larger --hop")
        steps = (firsts[:, None] + np.arange(self.window) * self.stride).clip(0, length - 1)
        # A centred row stands for its centre frame, so that joins by time find it also at the video's ends.
        bounds = firsts[:, None] + ([span // 2, span // 2 + 1] if self.centered else [0, span])
        times = (part.start + bounds / self.fps).clip(part.start, part.end)
        return Steps(part.frames_at(part.start + steps / self.fps), times).without_repeats()


@dataclass(frozen=True)
class StretchedWindows(Sampling):
    """LOGO's rule: speed the video up or down until `clips` 16-frame clips, `hop` apart, fill it exactly."""

    rule = "stretched windows"

    clips: int
    window: int = LOGO_CLIP_FRAMES
    stride: int = 1
    hop: int = 10

    def rows(self, part: Part) -> Steps:
        numbers = part.numbers
        length = (self.clips - 1) * self.hop + LOGO_CLIP_FRAMES
        # Truncating a float64 linspace, as LOGO does; exact integer arithmetic picks other frames.
        copies = 1 if len(numbers) >= length else 2
        stretched = numbers[np.linspace(0, copies * len(numbers) - 1, length).astype(int) // copies]
        firsts = np.arange(self.clips)[:, None] * self.hop
        offsets = (np.arange(self.window) - self.window // 2) * self.stride + LOGO_CLIP_FRAMES // 2
        times = part.rows(stretched[firsts + np.array([0, LOGO_CLIP_FRAMES - 1])]).times
        return Steps(stretched[(firsts + offsets).clip(0, length - 1)], times)


@dataclass(frozen=True)
class WindowMiddles(Sampling):
    windows: Windows | StretchedWindows

    def settings(self) -> dict[str, Any]:
        return {**self.windows.settings(), "sampling": f"middles of {self.windows.rule}"}

    def rows(self, part: Part) -> Steps:
        rows = part.rows(self.windows.rows(part).frames[:, [(self.windows.window - 1) // 2]])
        return rows if isinstance(self.windows, StretchedWindows) else rows.without_repeats()


@dataclass(frozen=True)
class Thinned(Sampling):
    """The same rows, each with this many frames spread over it."""

    windows: Sampling
    frames: int

    def settings(self) -> dict[str, Any]:
        return {**self.windows.settings(), "frames_of_each": self.frames}

    def rows(self, part: Part) -> Steps:
        whole = self.windows.rows(part)
        return Steps(whole.frames[:, middles(whole.frames.shape[1], self.frames)], whole.times)


@dataclass(frozen=True)
class KeyFrames(Sampling):
    """The middle frame of each interval of `every` seconds."""

    rule = "key frames"

    every: float

    def rows(self, part: Part) -> Steps:
        starts = part.start + np.arange(part.length_at(1 / self.every)) * self.every
        centres = (starts + np.minimum(starts + self.every, part.end)) / 2
        return part.rows(part.frames_at(centres)[:, None]).without_repeats()


@dataclass(frozen=True)
class Frames(Sampling):
    """The middle frames of `frames` equal runs (None: all frames)."""

    rule = "frames"

    frames: int | None

    def rows(self, part: Part) -> Steps:
        return part.rows(part.numbers[middles(len(part.numbers), self.frames or len(part.numbers))][:, None])


@dataclass(frozen=True)
class FramePairs(Frames):
    """Each of those frames with the file's next frame, or else its previous."""

    rule = "frame pairs"

    def rows(self, part: Part) -> Steps:
        single = super().rows(part)
        partners = np.where(single.frames + 2 < len(part.edges), single.frames + 1, np.maximum(single.frames - 1, 0))
        return Steps(np.hstack([single.frames, partners]), single.times)


@dataclass(frozen=True)
class FramePasses(Frames):
    """The same rows for a video network, which sees several frames of each run, and many runs in one pass."""

    rule = "passes over frames"

    @property
    def frames_per_row(self) -> int:
        return FRAMES_PER_RUN if self.frames else 1

    def rows(self, part: Part) -> Steps:
        times = super().rows(part).times
        frames = part.numbers[middles(len(part.numbers), len(times) * self.frames_per_row)]
        passes = math.ceil(len(frames) / MAX_PASS_FRAMES)
        rows_per_pass = math.ceil(len(times) / passes)
        frames = np.pad(frames, (0, -len(frames) % (rows_per_pass * self.frames_per_row)), mode="edge")
        return Steps(frames.reshape(-1, rows_per_pass * self.frames_per_row), times, rows_per_pass)


@dataclass(frozen=True)
class SteppedFrames(Sampling):
    """The file's frames `first`, `first + step` and so on. A part that holds none of them gives its own first."""

    rule = "stepped frames"

    step: int
    first: int

    def rows(self, part: Part) -> Steps:
        later = part.numbers[part.numbers >= self.first]
        if self.first >= max(self.step, len(part.edges) - 1):
            raise VideoError(f"--first is {self.first:,}, but it has only {len(part.edges) - 1:,} frames")
        chosen = later[(later - self.first) % self.step == 0]
        return part.rows((chosen if len(chosen) else part.numbers[:1])[:, None])


def nearest_steps(times: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For each moment, the row whose centre is nearest."""
    centres = times.mean(axis=1)
    return np.searchsorted((centres[1:] + centres[:-1]) / 2, seconds)


def middles(length: int, runs: int) -> np.ndarray:
    """The middle index of each of `runs` equal runs."""
    return (2 * np.arange(runs) + 1) * length // (2 * runs)


def edges_between(times: np.ndarray) -> np.ndarray:
    """Each moment belongs to the one of these (steps, 2) spans whose centre is nearest."""
    centres = times.mean(axis=1)
    return np.concatenate([times[0, :1], (centres[1:] + centres[:-1]) / 2, times[-1, 1:]]).round(6)


def three_moments(start: float, end: float) -> np.ndarray:
    """To picture a stretch by."""
    return start + (end - start) * np.array([1, 3, 5]) / 6
