"""Handing videos to workers as they come free, and to another when one is lost."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cache.store import Cache, FeatureSet
from data_manifests import InputError
from data_manifests.errors import count
from pipeline.feeding import Job
from pipeline.outcome import Outcome, StageOutcome
from pipeline.plugins import load_plugin
from pipeline.stages import Stage, restore_stage

log = logging.getLogger("groupact")
CHUNKS_FOR_A_WORKER, LARGEST_CHUNK = 8, 64  # a chunk's last videos leave the device half idle
ATTEMPTS, NOTE_EVERY_SECONDS = 3, 15

Order = tuple[dict[str, Any], list[str]]  # a job's fields but its stages, and their handles
Receipt = tuple[dict[str, str], dict[str, list[int]]]  # failures by id, and tallies by handle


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
        self._setup, self._device = setup, device

    def load(self) -> None:
        from pipeline.runner import Engine

        setup, self._stages = self._setup, dict[str, Stage]()
        for plugin in setup.plugins:
            load_plugin(plugin)
        if not setup.cache.is_dir():
            raise InputError(f"A worker cannot see the cache {setup.cache}. Put it on a disk that all nodes share.")
        cache = Cache(setup.cache)
        for features in setup.features:
            stage = restore_stage(features)
            upstream = features.upstream and self._stages.get(features.upstream.handle)
            extractor = replace(stage.extractor, **setup.options[features.handle])
            self._stages[features.handle] = stage = Stage(features, extractor, upstream or stage.upstream)
            stage.check_weights(cache)
        self._engine = Engine(list(self._stages.values()), cache, self._device, setup.batch_size, setup.decoders)
        self._engine.load()

    def run(self, orders: list[Order]) -> Receipt:
        cache, jobs = self._engine.cache, []
        for fields, handles in orders:  # a lost worker may have finished some
            stages = map(self._stages.__getitem__, handles)
            if needed := [each for each in stages if not cache.holds(each.features.recipe, fields["source"])]:
                jobs.append(Job(**fields, stages=needed))
        outcome = Outcome(list(map(StageOutcome, self._stages.values())))
        if jobs:
            self._engine.run(jobs, outcome)
        return outcome.failures, {each.features.handle: each.tallies for each in outcome.stages}


Call = Callable[..., Future]  # a method of `Worker` by name, with its arguments


@dataclass(frozen=True)
class Pool:
    starters: Sequence[Callable[[Setup], Call]]  # each starts one worker
    devices: list[str]  # of each
    lost: tuple[type[BaseException], ...]  # what a call raises when its worker has died


@dataclass
class _Dispatch:
    pool: Pool
    setup: Setup
    waiting: deque[list[Job]]
    settle: Callable[[list[Job], Receipt], None]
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
                (place, call), chunk = self.idle.pop(), self.waiting.popleft()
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
            self.losses[place] += not chunk
            for job in chunk:  # one by one, in case one of them is the cause
                if self.losses[job] < ATTEMPTS:
                    self.waiting.append([job])
                else:
                    self.settle([job], (dict.fromkeys(job.ids, f"{ATTEMPTS} workers died on it"), {}))
            if self.losses[place] < ATTEMPTS:
                self._start(place)
            return
        self.idle.append((place, call))
        if chunk:
            self.settle(chunk, receipt)


def dispatch(
    pool: Pool, jobs: list[Job], cache: Cache, outcome: Outcome, batch_size: int | None, decoders: int | None
) -> None:
    used = {stage for job in jobs for stage in job.stages}
    stages = {each.features.handle: each.stage for each in outcome.stages if each.stage in used}
    setup = Setup(
        features=[stage.features for stage in stages.values()],
        options={handle: stage.extractor.unsaved_options() for handle, stage in stages.items()},
        plugins=list(dict.fromkeys(filter(None, (stage.extractor.plugin_file() for stage in stages.values())))),
        cache=cache.root.absolute(),
        batch_size=batch_size,
        decoders=decoders,
    )
    done, noted = 0, time.monotonic()

    def settle(chunk: list[Job], receipt: Receipt) -> None:
        nonlocal done, noted
        outcome.failures |= receipt[0]
        for handle, tallies in receipt[1].items():
            outcome.of(stages[handle]).tallies += tallies
        for job in (job for job in chunk if job.ids[0] not in receipt[0]):
            for stage in job.stages:
                outcome.of(stage).computed += len(job.ids)
        done += len(chunk)
        if time.monotonic() - noted > NOTE_EVERY_SECONDS:
            log.info(f"{done:,} of {len(jobs):,} videos")
            noted = time.monotonic()

    devices = ", ".join(dict.fromkeys(pool.devices))
    log.info(f"Extracting from {count(len(jobs), 'video')} with {count(len(pool.starters), 'worker')} on {devices}")
    _Dispatch(pool, setup, deque(_chunks(jobs, len(pool.starters))), settle).run()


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
    }
    return fields, [stage.features.handle for stage in job.stages]
