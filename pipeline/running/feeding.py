"""Threads that each drive a decoding process, once for all stages, and queue the rows ahead of the networks."""

import queue
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from cache.arrays import Arrays, StoredEntry
from cache.identity.digests import Stamp
from cache.identity.fingerprints import file_key
from cache.recipe import Source
from cache.store import Cache, DamagedEntry, FeatureSet
from cache.unfinished import Unfinished
from data_manifests import InputError
from pipeline.copies.fingerprinting import THUMBNAIL, frames_to_take, take_fingerprint
from pipeline.sampling import Part, Steps
from pipeline.stages import Stage
from pipeline.video.base import VideoError, View
from pipeline.video.opening import Video, close_idle_files, open_video

STEPS_READ = 64  # of a stored upstream, at once


@dataclass(eq=False)
class Job:
    """One source, and the stages that lack an entry for it, upstream first."""

    ids: list[str]
    path: Path
    stamp: Stamp
    source: Source
    stages: list[Stage]
    imported: Mapping[str, Source]  # by handle, the row's source in each import that a stage reads
    takes_fingerprint: bool = False  # of its whole file
    share: tuple[int, int] | None = None  # which of how many; it leaves unfinished steps for a later, whole job
    abandoned: threading.Event = field(default_factory=threading.Event)

    def source_in(self, features: FeatureSet) -> Source | None:
        """None for an import that lacks this video."""
        return self.imported.get(features.handle) if features.imported else self.source


@dataclass(frozen=True)
class Opened:
    job: Job
    edges: np.ndarray  # of the video's frames, in seconds
    rows: dict[Stage, Steps]  # of the stages that look at frames
    unfinished: dict[Stage, Unfinished]  # where each one's steps are kept until it is whole
    resumed: dict[Stage, int]  # how many are there already


@dataclass(frozen=True)
class DecodedStep:
    job: Job
    stage: Stage
    index: int
    frames: list[np.ndarray]  # shared with the rows that overlap this one
    upstream: Arrays = field(default_factory=dict)  # this step of an upstream that is stored


@dataclass(frozen=True)
class WholeEntries:
    job: Job
    stage: Stage
    entries: dict[str, StoredEntry]  # by the option that names each


@dataclass(frozen=True)
class Closed:
    job: Job
    failure: str | None


Message = Opened | DecodedStep | WholeEntries | Closed


class Feeder:
    """Iterates over each job's messages in order. Different jobs' messages interleave."""

    def __init__(self, jobs: list[Job], cache: Cache, workers: int, rows_ahead: int) -> None:
        self._jobs = jobs
        self._waiting = iter(jobs)
        self._cache = cache
        self._messages: queue.Queue[Message | BaseException] = queue.Queue(rows_ahead)
        self._stopped = threading.Event()
        self._threads_each = max(1, workers // len(jobs))
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(min(workers, len(jobs)))]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(timeout=1)
        close_idle_files()

    def __iter__(self) -> Iterator[Message]:
        open_jobs = len(self._jobs)
        while open_jobs:
            message = self._messages.get()
            if isinstance(message, BaseException):
                raise message
            open_jobs -= isinstance(message, Closed)
            yield message

    def _work(self) -> None:
        try:
            for job in self._waiting:
                if self._stopped.is_set():
                    return
                self._put(Closed(job, self._feed(job)))
        except BaseException as error:
            self._put(error)

    def _feed(self, job: Job) -> str | None:
        try:
            with closing(_decode(job, self._cache, self._threads_each)) as messages:
                for message in messages:
                    if self._stopped.is_set() or job.abandoned.is_set():
                        return None
                    self._put(message)
        except DamagedEntry as error:
            return f"{error} Run the command again."
        except (VideoError, InputError, OSError) as error:
            return str(error)
        return None

    def _put(self, message: Message | BaseException) -> None:
        while not self._stopped.is_set():
            with suppress(queue.Full):
                return self._messages.put(message, timeout=0.1)
        return None


class _StepAssembler:
    """Holds a stage's frames only until the last row that needs them is complete."""

    def __init__(self, rows: Steps, view: View, first: int) -> None:
        self.view = view
        self.wanted = set(np.unique(rows.frames[first:]).tolist())
        self._rows = rows.frames
        self._next = first
        self._last_needed = rows.frames.max(axis=1)
        self._first_still_needed = np.minimum.accumulate(rows.frames.min(axis=1)[::-1])[::-1]
        self._held: dict[int, np.ndarray] = {}

    def add(self, number: int, pixels: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
        self._held[number] = pixels
        while self._next < len(self._rows) and self._last_needed[self._next] <= number:
            oldest = self._first_still_needed[self._next]
            self._held = {held: frame for held, frame in self._held.items() if held >= oldest}
            yield self._next, [self._held[needed] for needed in self._rows[self._next].tolist()]
            self._next += 1


def _decode(job: Job, cache: Cache, threads: int) -> Generator[Message, None, None]:
    thumbnails: dict[int, np.ndarray] = {}
    with open_video(job.path, job.stamp, job.source, threads) as video:
        part = Part.of(video.edges, job.source.start, job.source.end)
        rows, stored = _plan_steps(job, cache, part)
        unfinished = {}
        for stage, steps in rows.items():
            items = _share_of(job, len(steps.frames))
            own = slice(items.start * steps.steps_per_item, items.stop * steps.steps_per_item)
            rows[stage] = Steps(steps.frames[items], steps.times[own], steps.steps_per_item)
            unfinished[stage] = cache.unfinished(stage.features.recipe, job.source, own.start)
            if stage in stored:
                stored[stage] = stored[stage][0], stored[stage][1][items]
        firsts = _items_done(unfinished, rows)
        resumed = {stage: min(len(own.times), firsts[stage] * own.steps_per_item) for stage, own in rows.items()}
        yield Opened(job, video.edges, rows, unfinished, resumed)
        upstream_steps = {
            stage: _step_by_step(entry, chosen[firsts[stage] :]) for stage, (entry, chosen) in stored.items()
        }

        for stage in job.stages:
            if stage.reads_entries:
                yield WholeEntries(job, stage, _whole_entries(job, cache, stage))
            elif stage.read_as_frames:
                yield from _windows_of_upstream(job, cache, stage, rows[stage].frames - part.numbers[0], firsts[stage])
        rows = {
            stage: own for stage, own in rows.items() if not stage.read_as_frames and firsts[stage] < len(own.frames)
        }
        assemblers = {
            stage: _StepAssembler(rows[stage], stage.extractor.frame_view(video.size), firsts[stage]) for stage in rows
        }
        wanted: dict[View, np.ndarray] = {}
        for stage, assembler in assemblers.items():
            left = rows[stage].frames[firsts[stage] :]
            wanted[assembler.view] = np.union1d(wanted.get(assembler.view, left[0]), left)
        for number, rendered in _frames(video, wanted, thumbnails if job.takes_fingerprint else None):
            for stage, assembler in assemblers.items():
                if number in assembler.wanted:
                    for index, frames in assembler.add(number, rendered[assembler.view]):
                        yield DecodedStep(
                            job, stage, index, frames, next(upstream_steps[stage]) if stage in stored else {}
                        )
        fingerprint = take_fingerprint(video, thumbnails) if job.takes_fingerprint else None
    if fingerprint:  # only now is it sure that the file did not change meanwhile
        cache.fingerprints.write(file_key(job.source), fingerprint)


def _plan_steps(
    job: Job, cache: Cache, part: Part
) -> tuple[dict[Stage, Steps], dict[Stage, tuple[StoredEntry, np.ndarray]]]:
    """Each stage's frames; and for one whose upstream is in the cache already, that entry and its steps to read."""
    planned: dict[Stage, Steps] = {}
    stored = {}
    for stage in job.stages:
        if stage.reads_entries:
            continue
        if stage.in_step_with in planned:
            planned[stage] = planned[stage.in_step_with]
            continue
        if not stage.in_step_with and not stage.placed_by:
            planned[stage] = stage.sampling.rows(part)
            continue
        upstream = _stored_entry(job, cache, stage.features.upstreams[0])
        if stage.placed_by:
            if "boxes" not in upstream.read(["boxes"], slice(0, 1)):
                raise InputError(f"{stage.placed_by.name} has no boxes for it")
            chosen = stage.extractor.steps_among(upstream, part)
            planned[stage] = part.rows(part.frames_at(upstream.times[chosen].mean(axis=1))[:, None])
        else:
            chosen = np.arange(len(upstream.times))
            planned[stage] = stage.sampling.rows(part)
        stored[stage] = upstream, chosen
    return {stage: stage.extractor.frames_for(steps, part) for stage, steps in planned.items()}, stored


def _share_of(job: Job, items: int) -> slice:
    number, shares = job.share or (0, 1)
    return slice(items * number // shares, items * (number + 1) // shares)


def _items_done(unfinished: Mapping[Stage, Unfinished], rows: Mapping[Stage, Steps]) -> dict[Stage, int]:
    """Stages that run in step go on from the same place."""
    done = {}
    for stage, planned in rows.items():
        steps = unfinished[stage].sound_steps()
        done[stage] = len(planned.frames) if steps >= len(planned.times) else steps // planned.steps_per_item

    def leader(stage: Stage) -> Stage:
        upstream = stage.in_step_with
        return leader(upstream) if upstream and upstream in rows else stage

    return {stage: min(done[other] for other in rows if leader(other) is leader(stage)) for stage in rows}


def _step_by_step(entry: StoredEntry, chosen: np.ndarray) -> Iterator[Arrays]:
    for first in range(0, len(chosen), STEPS_READ):
        piece = entry.read(steps=chosen[first : first + STEPS_READ])
        for step in range(len(piece["times"])):
            yield {name: array[step : step + 1] for name, array in piece.items()}


def _frames(
    video: Video, wanted: dict[View, np.ndarray], thumbnails: dict[int, np.ndarray] | None
) -> Iterator[tuple[int, dict[View, np.ndarray]]]:
    """Adds to `thumbnails` those of the fingerprint's frames that are decoded anyway."""
    if not wanted:
        return
    if thumbnails is None:
        yield from video.frames(wanted)
        return
    on_the_way = np.intersect1d(frames_to_take(video), np.concatenate(list(wanted.values())))
    with_thumbnails = wanted | {THUMBNAIL: np.union1d(wanted.get(THUMBNAIL, on_the_way), on_the_way)}
    for number, rendered in video.frames(with_thumbnails):
        if number in on_the_way:
            thumbnails[number] = rendered[THUMBNAIL]
        yield number, rendered


def _stored_entry(job: Job, cache: Cache, features: FeatureSet) -> StoredEntry:
    source = job.source_in(features)
    if not source or not cache.holds(features.recipe, source):
        raise InputError(f"{features.name} has no entry for it")
    return StoredEntry(partial(cache.read, features, source))


def _whole_entries(job: Job, cache: Cache, stage: Stage) -> dict[str, StoredEntry]:
    pairs = zip(stage.extractor.upstreams(), stage.features.upstreams, strict=True)
    return {wanted.option: _stored_entry(job, cache, features) for wanted, features in pairs}


def _windows_of_upstream(
    job: Job, cache: Cache, stage: Stage, windows: np.ndarray, first: int
) -> Iterator[DecodedStep]:
    assert stage.read_as_frames
    for index, window in enumerate(windows[first:], first):
        arrays = cache.read(stage.features.upstreams[0], job.source, [stage.read_as_frames, "times"], window)
        yield DecodedStep(job, stage, index, list(arrays[stage.read_as_frames]), {"times": arrays["times"][None]})
