"""The one loop that turns decoded rows into cache entries, for any stages."""

import logging
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import numpy as np
import torch

from cache.entry import EntryWriter, NotFinite
from cache.store import Cache, DamagedEntry
from pipeline.devices import (
    batch_size_for,
    inference_lanes,
    is_out_of_memory,
    lane_count,
    pick_device,
    stacked,
    usable_cores,
    working_on,
)
from pipeline.extractors.base import Arrays, Batch, Compute
from pipeline.feeding import Closed, DecodedRow, Feeder, Job, Opened
from pipeline.outcome import Outcome
from pipeline.progress import Progress
from pipeline.sampling import Rows
from pipeline.stages import Stage

log = logging.getLogger("groupact")
MAX_WORKERS_FOR_CPU, MAX_WORKERS_FOR_GPU = 8, 32
WRITERS = 4  # entries that are synced at once, beside the networks
FINISHED_EARLY = 32  # batches that may wait behind a slower one


class Engine:
    """Some stages on one device. It keeps their networks loaded from one list of jobs to the next."""

    def __init__(
        self, stages: list[Stage], cache: Cache, device: str | None, batch_size: int | None, workers: int | None
    ) -> None:
        cpu_only = all(stage.extractor.cpu_only for stage in stages)
        self.cache, self._device = cache, pick_device("cpu" if cpu_only else device)
        self._sizes = {
            each: batch_size or batch_size_for(self._device, each.extractor.gpu_batch_size) for each in stages
        }
        most_workers = MAX_WORKERS_FOR_CPU if self._device.type == "cpu" else MAX_WORKERS_FOR_GPU
        self._workers, self._computes = workers or min(usable_cores(), most_workers), dict[Stage, Compute]()

    def load(self) -> None:
        with working_on(self._device):
            self._computes = self._computes or {stage: stage.extractor.load(self._device) for stage in self._sizes}

    def run(self, jobs: list[Job], outcome: Outcome) -> None:
        device, ahead = self._device, 2 * lane_count(self._device)  # batches
        with Feeder(jobs, self.cache, self._workers, ahead * max(self._sizes.values())) as feeder:
            self.load()  # while the first videos are decoded
            with (
                working_on(device),
                Progress(jobs, self.cache.root, str(device)) as progress,
                inference_lanes(device) as lanes,
                ThreadPoolExecutor(WRITERS) as disk,
            ):
                runner = _Runner(
                    self.cache,
                    device,
                    self._computes,
                    self._sizes,
                    lanes,
                    disk,
                    ahead,
                    self._workers,
                    progress,
                    outcome,
                )
                try:
                    runner.consume(feeder)
                finally:
                    for work in runner.work.values():
                        work.discard()


@dataclass
class _Work:
    """A video in flight."""

    rows: dict[Stage, Rows]
    writers: dict[Stage, EntryWriter]
    upstream_rows: dict[Stage, deque[Arrays]] = field(default_factory=lambda: defaultdict(deque))  # by reader
    waiting: dict[Stage, deque[DecodedRow]] = field(default_factory=lambda: defaultdict(deque))  # for those
    tallies: dict[Stage, list[int]] = field(default_factory=lambda: defaultdict(list))
    decoded: bool = False

    def discard(self) -> None:
        for writer in self.writers.values():
            writer.discard()


_Item = tuple[DecodedRow, Arrays]  # a row's frames, and its upstream row


@dataclass
class _Runner:
    cache: Cache
    device: torch.device
    computes: Mapping[Stage, Compute]
    batch_sizes: dict[Stage, int]
    lanes: Executor
    disk: Executor
    batches_ahead: int
    workers: int
    progress: Progress
    outcome: Outcome
    work: dict[Job, _Work] = field(default_factory=dict)
    filling: dict[tuple[Stage, tuple[int, ...]], list[_Item]] = field(default_factory=dict)  # by frame shape
    running: deque[tuple[list[_Item], Future[Arrays]]] = field(default_factory=deque)
    committing: deque[Future[None]] = field(default_factory=deque)

    def consume(self, feeder: Feeder) -> None:
        for message in feeder:
            if isinstance(message, Opened):
                self._open(message.job, message.rows, message.imported)
            elif isinstance(message, Closed):
                self._close(message.job, message.failure)
            elif message.job in self.work:
                self.work[message.job].waiting[message.stage].append(message)
                self._release(message.job, message.stage)
            while len(pending := [future for _, future in self.running if not future.done()]) > self.batches_ahead:
                wait(pending, return_when=FIRST_COMPLETED)
            while self.running and (
                len(self.running) > self.batches_ahead + FINISHED_EARLY or self.running[0][1].done()
            ):
                self._collect()
        while self.filling or self.running:
            if self.running:
                self._collect()
            else:
                self._submit(min(self.filling, key=lambda key: key[0].upstream is not None))
        for future in self.committing:
            future.result()

    def _open(self, job: Job, rows: dict[Stage, Rows], imported: dict[Stage, Arrays]) -> None:
        writers = {stage: self.cache.writer(stage.features.recipe, job.source) for stage in job.stages}
        work = self.work[job] = _Work(rows, writers)
        self.progress.opened({stage: len(each.times) for stage, each in rows.items()})
        stored = dict(imported)
        for stage in job.stages:
            if stage.upstream and stage.upstream not in job.stages and not stage.read_as_frames:
                try:
                    stored[stage] = self.cache.read(stage.upstream.features, job.source)
                except DamagedEntry as error:
                    return self._fail(job, f"{error} Run the command again.")
        work.upstream_rows |= {stage: deque(_split(each, len(each["times"]))) for stage, each in stored.items()}
        return None

    def _close(self, job: Job, failure: str | None) -> None:
        if failure:
            self._fail(job, failure)
        elif job in self.work:
            self.work[job].decoded = True
            self._commit_finished(job)

    def _release(self, job: Job, stage: Stage) -> None:
        """Move the rows whose upstream row is ready into a batch."""
        work = self.work[job]
        waiting, upstream_rows = work.waiting[stage], work.upstream_rows[stage]
        row_for_row = stage.features.upstream and not stage.read_as_frames
        while waiting and (upstream_rows or not row_for_row):
            row = waiting.popleft()
            key = (stage, (len(row.frames), *row.frames[0].shape))
            self.filling.setdefault(key, []).append((row, upstream_rows.popleft() if row_for_row else row.upstream))
            if len(self.filling[key]) >= self.batch_sizes[stage]:
                self._submit(key)
        shapes = [key for key in self.filling if key[0] is stage]
        if len(shapes) > self.workers:  # more sizes than open videos: the oldest may never fill
            self._submit(shapes[0])

    def _submit(self, key: tuple[Stage, tuple[int, ...]]) -> None:
        items = [item for item in self.filling.pop(key) if item[0].job in self.work]
        if items:
            numbers = np.stack([self.work[row.job].rows[row.stage].frames[row.index] for row, _ in items])
            self.running.append((items, self.lanes.submit(self._compute, key[0], items, numbers)))

    def _compute(self, stage: Stage, items: list[_Item], frame_numbers: np.ndarray) -> Arrays:
        """In a lane. Running out of memory halves this batch, and the stage's later ones."""
        if len(items) <= self.batch_sizes[stage]:
            frames = stacked([row.frames for row, _ in items], self.device)
            try:
                return self.computes[stage](Batch(frames, frame_numbers, _joined([arrays for _, arrays in items])))
            except RuntimeError as error:
                if len(items) == 1 or not is_out_of_memory(error):
                    raise
            self.batch_sizes[stage] = min(self.batch_sizes[stage], len(items) // 2)
            log.info(f"{stage.features.name} ran out of memory; going on with --batch-size {self.batch_sizes[stage]}.")
        size = self.batch_sizes[stage]
        parts = [slice(first, first + size) for first in range(0, len(items), size)]
        return _joined([self._compute(stage, items[part], frame_numbers[part]) for part in parts])

    def _collect(self) -> None:
        items, future = self.running.popleft()
        for (row, _), arrays in zip(items, _split(future.result(), len(items)), strict=True):
            if row.job in self.work:
                self._store(row, arrays)

    def _store(self, row: DecodedRow, arrays: Arrays) -> None:
        job, stage, work = row.job, row.stage, self.work[row.job]
        step = work.rows[stage].rows_per_item
        times = work.rows[stage].times[row.index * step : (row.index + 1) * step]
        arrays = {name: array[: len(times)] for name, array in arrays.items()}
        try:
            work.writers[stage].append({**arrays, "times": times})
        except NotFinite as error:
            return self._fail(job, f"{error}; check the weights, or try --precision exact")
        if (tally := stage.extractor.tally(arrays)) is not None:
            work.tallies[stage] += tally.tolist()
        self.progress.stored(stage, len(times), sum(array.nbytes for array in arrays.values()))
        for reader in job.stages:
            if reader.upstream is stage:
                work.upstream_rows[reader].append(arrays)
                self._release(job, reader)
        return self._commit_finished(job)

    def _commit_finished(self, job: Job) -> None:
        """Nothing is committed until the decoder has vouched for the whole video."""
        work = self.work[job]
        if not work.decoded:
            return
        for stage in [stage for stage, writer in work.writers.items() if writer.rows == len(work.rows[stage].times)]:
            self.committing.append(self.disk.submit(work.writers.pop(stage).commit))
            while self.committing and (len(self.committing) > 2 * WRITERS or self.committing[0].done()):
                self.committing.popleft().result()
            self.outcome.of(stage).computed += len(job.ids)
            self.outcome.of(stage).tallies += work.tallies[stage]
        if not work.writers:
            del self.work[job]
            self.progress.finished()

    def _fail(self, job: Job, reason: str) -> None:
        if job.abandoned.is_set():
            return
        job.abandoned.set()
        self.outcome.failures |= dict.fromkeys(job.ids, f"{job.path}: {reason}")
        work = self.work.pop(job, None)
        for stage in work.writers if work else job.stages:
            self.cache.note_failure(stage.features.recipe, job.source, reason)
        if work:
            work.discard()
        unfinished = (
            {stage: len(work.rows[stage].times) - each.rows for stage, each in work.writers.items()} if work else None
        )
        self.progress.failed(unfinished)


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([arrays[name] for arrays in parts]) for name in parts[0]}


def _split(arrays: Arrays, parts: int) -> list[Arrays]:
    pieces = zip(*(np.split(array, parts) for array in arrays.values()), strict=True)
    return [dict(zip(arrays, piece, strict=True)) for piece in pieces]
