"""Handing videos to workers as they come free, and to another when one is lost."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cache.store import Cache, FeatureSet
from data_manifests import InputError
from data_manifests.errors import count
from data_manifests.progress import Progress
from pipeline.plugins import load_plugin
from pipeline.running.feeding import Job
from pipeline.running.summary import ExtractionSummary, StageSummary
from pipeline.stages import Stage, restore_stage

log = logging.getLogger("groupact")
CHUNKS_FOR_A_WORKER, LARGEST_CHUNK = 8, 64  # a chunk's last videos leave the device half idle
ATTEMPTS = 3

Order = tuple[dict[str, Any], list[str]]  # a job's fields but its stages, and their handles
Receipt = tuple[dict[str, str], dict[str, list[int]]]  # failures by id, and counts by handle


@dataclass(frozen=True)
class Setup:
    features: list[FeatureSet]  # upstream first
    options: dict[str, dict[str, Any]]  # by handle, those that are never saved
    plugins: list[Path]
    cache: Path
    batch_size: int | None
    decoders: int | None


class Worker:
    """In a process of its own. It keeps its networks loaded from one chunk to the next."""

    def __init__(self, setup: Setup, device: str | None) -> None:
        self._setup = setup
        self._device = device

    def load(self) -> None:
        from pipeline.running.runner import Engine

        setup = self._setup
        self._stages = dict[str, Stage]()
        for plugin in setup.plugins:
            load_plugin(plugin)
        if not setup.cache.is_dir():
            raise InputError(f"A worker cannot see the cache {setup.cache}. Put it on a disk that all nodes share.")
        cache = Cache(setup.cache)
        for features in setup.features:
            stage = restore_stage(features, dict(self._stages))
            stage = replace(stage, extractor=replace(stage.extractor, **setup.options[features.handle]))
            self._stages[features.handle] = stage
            stage.check_weights(cache)
        self._engine = Engine(list(self._stages.values()), cache, self._device, setup.batch_size, setup.decoders)
        self._engine.load()

    def run(self, orders: list[Order]) -> Receipt:
        cache = self._engine.cache
        jobs = []
        for fields, handles in orders:  # a lost worker may have finished some
            stages = map(self._stages.__getitem__, handles)
            if needed := [each for each in stages if not cache.holds(each.features.recipe, fields["source"])]:
                jobs.append(Job(**fields, stages=needed))
        summary = ExtractionSummary(list(map(StageSummary, self._stages.values())))
        if jobs:
            self._engine.run(jobs, summary)
        return summary.failures, {each.features.handle: each.counts for each in summary.stages}


Call = Callable[..., Future]  # a method of `Worker` by name, with its arguments


@dataclass(frozen=True)
class WorkerPool:
    starters: Sequence[Callable[[Setup], Call]]  # each starts one worker
    devices: list[str]  # of each
    lost: tuple[type[BaseException], ...]  # what a call raises when its worker has died


@dataclass
class _Dispatch:
    pool: WorkerPool
    setup: Setup
    waiting: deque[list[Job]]
    summary: ExtractionSummary
    progress: Progress
    videos: int
    wholes: dict[Job, Job]  # for each share of a video that is not done yet, the job that will join them
    videos_done: int = 0
    running: dict[Future, tuple[int, Call, list[Job]]] = field(default_factory=dict)  # no jobs while it loads
    idle: list[tuple[int, Call]] = field(default_factory=list)
    losses: Counter[Job | int] = field(default_factory=Counter)  # of each job, and of each place while it loads

    def run(self) -> None:
        for place in range(min(len(self.pool.starters), len(self.waiting))):
            self._start(place)
        while self.waiting or any(chunk for _, _, chunk in self.running.values()):
            if not self.running:
                raise InputError("Every worker died while it loaded its networks. Check their memory and their logs.")
            for future in wait(self.running, return_when=FIRST_COMPLETED).done:
                self._collect(future, *self.running.pop(future))
            while self.idle and self.waiting:
                (place, call) = self.idle.pop()
                chunk = self.waiting.popleft()
                self.running[call("run", list(map(_order, chunk)))] = place, call, chunk

    def _start(self, place: int) -> None:
        call = self.pool.starters[place](self.setup)
        self.running[call("load")] = place, call, []

    def _collect(self, future: Future, place: int, call: Call, chunk: list[Job]) -> None:
        try:
            receipt = future.result()
        except self.pool.lost:
            log.warning(f"A worker was lost, so {count(len(chunk), 'video')} will be tried again.")
            self.losses.update(chunk)
            if not chunk:
                self.losses[place] += 1
            for job in chunk:  # one by one, in case one of them is the cause
                if self.losses[job] < ATTEMPTS:
                    self.waiting.append([job])
                else:
                    self._settle([job], dict.fromkeys(job.ids, f"{ATTEMPTS} workers died on it"), {})
            if self.losses[place] < ATTEMPTS:
                self._start(place)
            return
        self.idle.append((place, call))
        if chunk:
            self._settle(chunk, *receipt)

    def _settle(self, chunk: list[Job], failures: dict[str, str], counts: dict[str, list[int]]) -> None:
        if chunk[0] in self.wholes:  # whatever failed in a share is tried again in the whole
            whole = self.wholes.pop(chunk[0])
            if whole not in self.wholes.values():
                self.waiting.append([whole])
            return
        self.summary.failures |= failures
        for each in self.summary.stages:
            each.counts += counts.get(each.features.handle, [])
        for job in chunk:
            if job.ids[0] not in failures:
                for stage in job.stages:
                    self.summary.of(stage).computed += len(job.ids)
        self.videos_done += len(chunk)
        self.progress.show(f"{self.videos_done:,} of {self.videos:,} videos", self.videos_done, self.videos)


def dispatch(
    pool: WorkerPool,
    jobs: list[Job],
    cache: Cache,
    summary: ExtractionSummary,
    batch_size: int | None,
    decoders: int | None,
) -> None:
    used = {stage for job in jobs for stage in job.stages}
    stages = {each.features.handle: each.stage for each in summary.stages if each.stage in used}
    setup = Setup(
        features=[stage.features for stage in stages.values()],
        options={handle: stage.extractor.unsaved_options() for handle, stage in stages.items()},
        plugins=list(dict.fromkeys(filter(None, (stage.extractor.plugin_file() for stage in stages.values())))),
        cache=cache.root.absolute(),
        batch_size=batch_size,
        decoders=decoders,
    )
    devices = ", ".join(dict.fromkeys(pool.devices))
    log.info(f"Extracting from {count(len(jobs), 'video')} with {count(len(pool.starters), 'worker')} on {devices}")
    wholes = _shares(jobs, len(pool.starters))
    chunks = [[share] for share in wholes] or _chunks(jobs, len(pool.starters))
    with Progress() as progress:
        _Dispatch(pool, setup, deque(chunks), summary, progress, len(jobs), wholes).run()


def _shares(jobs: Sequence[Job], workers: int) -> dict[Job, Job]:
    """With fewer videos than workers, each worker gets a stretch of every video. Each share comes with its whole."""
    if len(jobs) >= workers or any(stage.reads_entries for job in jobs for stage in job.stages):
        return {}
    return {
        replace(job, share=(number, workers), takes_fingerprint=False): job for job in jobs for number in range(workers)
    }


def _chunks(jobs: Sequence[Job], workers: int) -> list[list[Job]]:
    size = min(LARGEST_CHUNK, -(-len(jobs) // (workers * CHUNKS_FOR_A_WORKER)))
    return [list(jobs[first : first + size]) for first in range(0, len(jobs), size)]


def _order(job: Job) -> Order:
    fields = {
        "ids": job.ids,
        "path": job.path.absolute(),
        "stamp": job.stamp,
        "source": job.source,
        "imported": job.imported,
        "takes_fingerprint": job.takes_fingerprint,
        "share": job.share,
    }
    return fields, [stage.features.handle for stage in job.stages]
