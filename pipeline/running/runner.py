"""The one loop that turns decoded rows into cache entries, for any stages."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch

from cache.entry import EntryWriter, NotFinite
from cache.identity.digests import Stamp
from cache.store import Cache, DamagedEntry
from cache.unfinished import Unfinished
from pipeline.extractors.base import Arrays, Batch, Compute, EntryExtractor
from pipeline.hardware.devices import (
    batch_size_for,
    inference_thread_count,
    inference_threads,
    is_out_of_memory,
    pick_device,
    stacked,
    usable_cores,
    working_on,
)
from pipeline.running.feeding import Closed, DecodedStep, Feeder, Job, Message, Opened, WholeEntries
from pipeline.running.progress import ExtractionProgress
from pipeline.running.summary import ExtractionSummary
from pipeline.sampling import Steps
from pipeline.stages import Stage

log = logging.getLogger("groupact")
MAX_WORKERS_FOR_CPU = 8
MAX_WORKERS_FOR_GPU = 32
WRITERS = 4  # entries that are synced at once, beside the networks
SAVING_SECONDS = 20  # between two savings of an unfinished video's steps
FINISHED_EARLY = 32  # batches that may wait behind a slower one


class Engine:
    """Some stages on one device. It keeps their networks loaded from one list of jobs to the next."""

    def __init__(
        self, stages: list[Stage], cache: Cache, device: str | None, batch_size: int | None, workers: int | None
    ) -> None:
        cpu_only = all(stage.extractor.cpu_only for stage in stages)
        self.cache = cache
        self._device = pick_device("cpu" if cpu_only else device)
        self._sizes = {
            each: batch_size or batch_size_for(self._device, each.extractor.gpu_batch_size) for each in stages
        }
        most_workers = MAX_WORKERS_FOR_CPU if self._device.type == "cpu" else MAX_WORKERS_FOR_GPU
        self._workers = workers or min(usable_cores(), most_workers)
        self._computes = dict[Stage, Compute]()

    def load(self) -> None:
        with working_on(self._device):
            for stage in self._sizes:
                if stage not in self._computes and not stage.reads_entries:
                    self._computes[stage] = stage.extractor.load(self._device)

    def run(self, jobs: list[Job], summary: ExtractionSummary) -> None:
        device, ahead = self._device, 2 * inference_thread_count(self._device)  # batches
        with Feeder(jobs, self.cache, self._workers, ahead * max(self._sizes.values())) as feeder:
            self.load()  # while the first videos are decoded
            with (
                working_on(device),
                ExtractionProgress(jobs, self.cache.root, str(device)) as progress,
                inference_threads(device) as network_threads,
                ThreadPoolExecutor(WRITERS) as disk,
            ):
                runner = _Runner(
                    self.cache,
                    device,
                    self._computes,
                    self._sizes,
                    network_threads,
                    disk,
                    ahead,
                    self._workers,
                    progress,
                    summary,
                )
                try:
                    runner.consume(feeder)
                finally:
                    for job, work in runner.work.items():
                        job.abandoned.set()
                        work.discard()


@dataclass
class _Work:
    """A video in flight."""

    edges: np.ndarray
    rows: dict[Stage, Steps]
    writers: dict[Stage, EntryWriter]  # of the entries that are not committed yet
    unfinished: dict[Stage, Unfinished]
    upstream_steps: dict[Stage, deque[Arrays]] = field(default_factory=lambda: defaultdict(deque))  # by reader
    waiting: dict[Stage, deque[DecodedStep]] = field(default_factory=lambda: defaultdict(deque))  # for those
    counts: dict[Stage, list[int]] = field(default_factory=lambda: defaultdict(list))
    transformed: set[Stage] = field(default_factory=set)  # of those that read whole entries
    decoded: bool = False
    saved: dict[Stage, int] = field(default_factory=dict)  # steps that would outlast a kill
    last_saving: float = field(default_factory=time.monotonic)

    def pieces_left(self, stage: Stage) -> int:
        """Time steps; or for a stage that gives all of its own at once, one or none."""
        if stage.reads_entries:
            return 0 if stage in self.transformed else 1
        return len(self.rows[stage].times) - self.writers[stage].rows

    def append(self, stage: Stage, arrays: Arrays) -> None:
        self.writers[stage].append(arrays)
        if (counted := stage.extractor.counts(arrays)) is not None:
            self.counts[stage] += counted.tolist()

    def discard(self) -> None:
        for writer in self.writers.values():
            writer.discard()


_Item = tuple[DecodedStep, Arrays]  # a time step's frames, and that step of its upstream


@dataclass
class _Runner:
    cache: Cache
    device: torch.device
    computes: Mapping[Stage, Compute]
    batch_sizes: dict[Stage, int]
    network_threads: Executor
    disk: Executor
    batches_ahead: int
    workers: int
    progress: ExtractionProgress
    summary: ExtractionSummary
    work: dict[Job, _Work] = field(default_factory=dict)
    filling: dict[tuple[Stage, tuple[int, ...]], list[_Item]] = field(default_factory=dict)  # by frame shape
    running: deque[tuple[list[DecodedStep] | WholeEntries, Future[Any]]] = field(default_factory=deque)
    committing: deque[Future[None]] = field(default_factory=deque)

    def consume(self, feeder: Feeder) -> None:
        for message in feeder:
            self._take(message)
            while len(pending := [future for _, future in self.running if not future.done()]) > self.batches_ahead:
                wait(pending, return_when=FIRST_COMPLETED)
            while self._should_collect():
                self._collect()
        while self.filling or self.running:
            if self.running:
                self._collect()
            else:  # upstream first, since its results may fill the others' batches
                self._submit(min(self.filling, key=lambda key: len(key[0].lineage())))
        for future in self.committing:
            future.result()

    def _take(self, message: Message) -> None:
        if isinstance(message, Opened):
            self._open(message)
        elif isinstance(message, Closed):
            self._close(message.job, message.failure)
        elif message.job not in self.work:  # it has failed
            return
        elif isinstance(message, WholeEntries):
            self.running.append(
                (message, self.network_threads.submit(self._transform, message, self.work[message.job]))
            )
        else:
            self.work[message.job].waiting[message.stage].append(message)
            self._release(message.job, message.stage)

    def _should_collect(self) -> bool:
        if not self.running:
            return False
        _, oldest = self.running[0]
        return oldest.done() or len(self.running) > self.batches_ahead + FINISHED_EARLY

    def _open(self, opened: Opened) -> None:
        job = opened.job
        writers = {stage: self.cache.writer(stage.features.recipe, job.source) for stage in job.stages}
        work = self.work[job] = _Work(opened.edges, opened.rows, writers, opened.unfinished, saved=dict(opened.resumed))
        for stage, steps in opened.resumed.items():
            if steps:
                log.info(f"{job.ids[0]}: going on after {steps:,} rows of {stage.features.name}")
                for arrays in work.unfinished[stage].read(steps):
                    work.append(stage, arrays)
            if writers[stage].rows != steps:
                self._fail(job, "another process removed its unfinished rows; run the command again")
                return
        self.progress.opened({stage: work.pieces_left(stage) for stage in job.stages})

    def _close(self, job: Job, failure: str | None) -> None:
        if failure:
            self._fail(job, failure)
        elif job in self.work:
            self.work[job].decoded = True
            self._commit_finished(job)

    def _release(self, job: Job, stage: Stage) -> None:
        """Move the rows whose upstream row is ready into a batch."""
        work = self.work[job]
        waiting = work.waiting[stage]
        upstream_steps = work.upstream_steps[stage]
        step_for_step = stage.in_step_with in job.stages
        while waiting and (upstream_steps or not step_for_step):
            row = waiting.popleft()
            key = (stage, (len(row.frames), *row.frames[0].shape))
            self.filling.setdefault(key, []).append((row, upstream_steps.popleft() if step_for_step else row.upstream))
            if len(self.filling[key]) >= self.batch_sizes[stage]:
                self._submit(key)
        shapes = [key for key in self.filling if key[0] is stage]
        if len(shapes) > self.workers:  # more sizes than open videos: the oldest may never fill
            self._submit(shapes[0])

    def _submit(self, key: tuple[Stage, tuple[int, ...]]) -> None:
        items = [item for item in self.filling.pop(key) if item[0].job in self.work]
        if items:
            works = [self.work[row.job] for row, _ in items]
            numbers = np.stack([self.work[row.job].rows[row.stage].frames[row.index] for row, _ in items])
            times = np.stack([work.edges[own[:, None] + [0, 1]] for work, own in zip(works, numbers, strict=True)])
            future = self.network_threads.submit(self._compute, key[0], items, numbers, times)
            self.running.append(([row for row, _ in items], future))

    def _compute(self, stage: Stage, items: list[_Item], numbers: np.ndarray, times: np.ndarray) -> Arrays:
        """In one of the network threads. Running out of memory halves this batch, and the stage's later ones."""
        if len(items) <= self.batch_sizes[stage]:
            frames = stacked([row.frames for row, _ in items], self.device)
            try:
                return self.computes[stage](Batch(frames, numbers, _joined([arrays for _, arrays in items]), times))
            except RuntimeError as error:
                if len(items) == 1 or not is_out_of_memory(error):
                    raise
            self.batch_sizes[stage] = min(self.batch_sizes[stage], len(items) // 2)
            log.info(f"{stage.features.name} ran out of memory; going on with --batch-size {self.batch_sizes[stage]}.")
        size = self.batch_sizes[stage]
        parts = [slice(first, first + size) for first in range(0, len(items), size)]
        return _joined([self._compute(stage, items[part], numbers[part], times[part]) for part in parts])

    def _transform(self, whole: WholeEntries, work: _Work) -> int:
        """In one of the network threads, which alone writes this entry. Returns its bytes."""
        size = 0
        for arrays in cast(EntryExtractor, whole.stage.extractor).transform(whole.entries):
            if whole.job.abandoned.is_set():
                break
            work.append(whole.stage, arrays)
            size += sum(array.nbytes for array in arrays.values())
        return size

    def _finish_transforming(self, job: Job, stage: Stage, future: Future[int]) -> None:
        if job not in self.work:
            return
        try:
            size = future.result()
        except (DamagedEntry, NotFinite) as error:
            self._fail(job, f"{error} Run the command again." if isinstance(error, DamagedEntry) else str(error))
            return
        if not self.work[job].writers[stage].rows:
            self._fail(job, f"{stage.features.name} gave no time steps for it")
            return
        self.work[job].transformed.add(stage)
        self.progress.stored(stage, 1, size)
        self._commit_finished(job)

    def _collect(self) -> None:
        asked, future = self.running.popleft()
        if isinstance(asked, WholeEntries):
            self._finish_transforming(asked.job, asked.stage, future)
            return
        for row, arrays in zip(asked, _split(future.result(), len(asked)), strict=True):
            if row.job in self.work:
                planned = self.work[row.job].rows[row.stage]
                first = row.index * planned.steps_per_item
                times = planned.times[first : first + planned.steps_per_item]
                kept = {name: array[: len(times)] for name, array in arrays.items()}
                self._store(row.job, row.stage, kept | {"times": times})

    def _store(self, job: Job, stage: Stage, arrays: Arrays) -> None:
        if job not in self.work:
            return
        work = self.work[job]
        try:
            work.append(stage, arrays)
        except NotFinite as error:
            self._fail(job, f"{error}; check the weights, or try --precision exact")
            return
        self.progress.stored(stage, len(arrays["times"]), sum(array.nbytes for array in arrays.values()))
        for reader in job.stages:
            if reader.in_step_with is stage:
                work.upstream_steps[reader].append(arrays)
                self._release(job, reader)
        self._commit_finished(job)
        if job in self.work and time.monotonic() - work.last_saving > SAVING_SECONDS:
            self._save_unfinished(job)

    def _save_unfinished(self, job: Job) -> None:
        """Only while the file is still the one whose digest they are kept under."""
        work = self.work[job]
        work.last_saving = time.monotonic()
        try:
            if Stamp.of(job.path) != job.stamp:
                return
        except OSError:  # its decoder will say so
            return
        for stage, writer in work.writers.items():
            if stage in work.saved:
                work.unfinished[stage].save(writer, work.saved[stage])
                work.saved[stage] = writer.rows

    def _commit_finished(self, job: Job) -> None:
        """Nothing is committed until the decoder has vouched for the whole video."""
        work = self.work[job]
        if not work.decoded:
            return
        finished = [stage for stage in work.writers if not work.pieces_left(stage)]
        if job.share:
            if len(finished) == len(work.writers):
                self._save_unfinished(job)
                self.work.pop(job).discard()
            return
        for stage in finished:
            self.committing.append(self.disk.submit(work.writers.pop(stage).commit))
            while self.committing and (len(self.committing) > 2 * WRITERS or self.committing[0].done()):
                self.committing.popleft().result()
            self.summary.of(stage).computed += len(job.ids)
            self.summary.of(stage).counts += work.counts[stage]
        if not work.writers:
            del self.work[job]
            self.progress.finished()

    def _fail(self, job: Job, reason: str) -> None:
        if job.abandoned.is_set():
            return
        job.abandoned.set()
        self.summary.failures |= {
            id: reason if id == job.path.as_posix() else f"{job.path}: {reason}" for id in job.ids
        }
        work = self.work.pop(job, None)
        unfinished = list(work.writers) if work else job.stages
        for stage in unfinished:
            self.cache.note_failure(stage.features.recipe, job.source, reason)
            self.cache.unfinished(stage.features.recipe, job.source).remove()
        if work:
            work.discard()
        self.progress.failed({stage: work.pieces_left(stage) for stage in unfinished} if work else {})


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([arrays[name] for arrays in parts]) for name in parts[0]}


def _split(arrays: Arrays, parts: int) -> list[Arrays]:
    pieces = zip(*(np.split(array, parts) for array in arrays.values()), strict=True)
    return [dict(zip(arrays, piece, strict=True)) for piece in pieces]
