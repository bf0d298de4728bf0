"""Extraction from Python: work out what the cache lacks, and run only that."""

import errno
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from cache.files import sweep_temporaries
from cache.fingerprints import file_key
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count, some
from pipeline.extractors import Extractor
from pipeline.feeding import Job
from pipeline.outcome import Outcome, StageOutcome
from pipeline.stages import Stage, plan_stages

log = logging.getLogger("groupact")


def extract(
    view: CacheView,
    extractors: Mapping[str, Extractor],
    *,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Outcome:
    """Fill the cache with each named extractor's entries, decoding every video once.

    A video that fails is listed in the outcome, and the others go on.
    """
    require_videos(view)
    stages = plan_stages(extractors, view)
    return run_stages(view, stages, device=device, batch_size=batch_size, workers=workers, ray=ray)


def require_videos(view: CacheView) -> None:
    if not view.sources.known or view.sources.elsewhere:
        lines = [f"row {row.number}: {view.sources.absent[row.id]}" for row in view.manifest.rows]
        raise InputError(f"None of the videos in {view.manifest.path} can be found:\n{bullet_list(lines, limit=5)}")


def run_stages(
    view: CacheView,
    requested: Sequence[Stage],
    rows: Sequence[Row] | None = None,
    *,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Outcome:
    cache, sources = view.cache, view.sources
    stages = list(dict.fromkeys(each for stage in requested for each in (stage.upstream, stage) if each))
    held = {stage: cache.held(stage.features.recipe) for stage in stages}
    outcome = Outcome([StageOutcome(stage) for stage in stages])

    lacking: dict[str, tuple[list[Row], list[Stage]]] = {}  # by source: identical videos are computed once
    for row in view.manifest.rows if rows is None else rows:
        key = sources.known[row.id].key if row.id in sources.known else None
        for done in outcome.stages:
            done.cached += key in held[done.stage]
        wanted = {each for stage in requested if key not in held[stage] for each in (stage, stage.upstream)}
        if wanted and (key is None or row.id in sources.absent):
            outcome.failures[row.id] = sources.absent[row.id]
        elif wanted and key:
            needed = [stage for stage in stages if stage in wanted and key not in held[stage]]
            lacking.setdefault(key, ([], needed))[0].append(row)

    for stage in {stage for _, needed in lacking.values() for stage in needed}:
        stage.check_current(view)
    try:
        with suppress(*[OSError] * (not lacking)):  # a read-only cache that has everything is no failure
            for stage in stages:
                cache.register(stage.features)
            sources.leave_record(cache)
        jobs = [_job(view, same, needed) for same, needed in lacking.values()]
        _warn_of_missing_frames(jobs)
        _assign_fingerprints(jobs, view)
        for late in (False, True):  # a stage that reads a whole entry waits until that is made
            own = [
                replace(job, stages=[each for each in job.stages if bool(each.read_as_frames) == late]) for job in jobs
            ]
            if own := [job for job in own if job.stages and job.ids[0] not in outcome.failures]:
                _run_jobs(own, view, outcome, device, batch_size, workers, ray)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM):
            raise
        raise InputError(
            f"The cache {cache.root} cannot be written: {error.strerror}. Finished videos are kept, and the same "
            "command carries on once there is room and access. Or choose another folder with --cache."
        ) from error
    for stage in stages:
        cache.sweep(stage.features.recipe)
    sweep_temporaries(cache.fingerprints.folder)
    return outcome


def _warn_of_missing_frames(jobs: list[Job]) -> None:
    if folders := list(dict.fromkeys(str(job.path) for job in jobs if job.source.digest != job.source.footage)):
        log.warning(
            f"By their numbers, frames are missing in {count(len(folders), 'folder')} ({some(folders)}). "
            "The frame before a gap stays through it, and `start` and `end` count the missing frames."
        )


def _assign_fingerprints(jobs: list[Job], view: CacheView) -> None:
    """To one job of each file. Files that were named in a command are in no split, and need none."""
    if not view.manifest.is_file:
        return
    taken = view.cache.fingerprints.held()
    for job in jobs:
        job.takes_fingerprint = file_key(job.source) not in taken
        taken.add(file_key(job.source))


def _job(view: CacheView, rows: list[Row], stages: list[Stage]) -> Job:
    id, reads = rows[0].id, [stage.imported for stage in stages if stage.imported]
    imported = {each.handle: view.sources_of(each)[id] for each in reads if id in view.sources_of(each)}
    path, sources = view.manifest.video_path(rows[0]), view.sources
    return Job([row.id for row in rows], path, sources.stamps[id], sources.known[id], stages, imported)


def _run_jobs(
    jobs: list[Job],
    view: CacheView,
    outcome: Outcome,
    device: str | None,
    batch_size: int | None,
    workers: int | None,
    ray: str | None,
) -> None:
    from pipeline.cluster import dispatch, local, on_ray  # these import torch, which takes seconds
    from pipeline.devices import pick_devices
    from pipeline.runner import Engine

    devices = [] if ray else pick_devices(device)
    if len(devices) == 1:
        stages = list(dict.fromkeys(stage for job in jobs for stage in job.stages))
        Engine(stages, view.cache, devices[0], batch_size, workers).run(jobs, outcome)
        return
    with on_ray.ray_pool(ray, device) if ray else local.local_pool(list(map(str, devices))) as pool:
        dispatch.dispatch(pool, jobs, view.cache, outcome, batch_size, workers)
