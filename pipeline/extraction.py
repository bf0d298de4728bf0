"""Extraction from Python: work out what the cache lacks, and run only that."""

import errno
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from cache.files import sweep_temporaries
from cache.identity.fingerprints import file_key
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count, some
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.running.feeding import Job
from pipeline.running.summary import ExtractionSummary, StageSummary
from pipeline.stages import Stage, plan_stages, restore_stage

log = logging.getLogger("groupact")
MADE_ON_DEMAND = ("tracks", "group")


def extract(
    view: CacheView,
    extractors: Mapping[str, Extractor],
    *,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> ExtractionSummary:
    """Fill the cache with each named extractor's entries, decoding every video once.

    A video that fails is listed in the summary, and the others go on.
    """
    require_videos(view)
    stages = plan_stages(extractors, view)
    return run_stages(view, stages, device=device, batch_size=batch_size, workers=workers, ray=ray)


def find_or_make(view: CacheView, handle: str, rows: Sequence[Row]) -> tuple[FeatureSet, dict[str, str]]:
    """Tracks and group measures are made for these rows if they are missing. Returns the failures by id too."""
    found = view.find(handle)
    if found and found.recipe.extractor in MADE_ON_DEMAND:
        restore_stage(found).check_imports(view)
    if found and (found.recipe.extractor not in MADE_ON_DEMAND or not view.missing(found, rows)):
        return found, {}
    if not found and handle not in MADE_ON_DEMAND:
        return view.require(handle), {}
    require_videos(view)
    stage = restore_stage(found) if found else plan_stages({handle: EXTRACTORS[handle]()}, view)[0]
    summary = run_stages(view, [stage], rows)
    log.info("\n".join(map(str, summary.stages)))
    return stage.features, summary.failures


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
) -> ExtractionSummary:
    cache = view.cache
    stages = list(dict.fromkeys(each for stage in requested for each in stage.lineage()))
    summary = ExtractionSummary([StageSummary(stage) for stage in stages])
    jobs = _plan_jobs(view, requested, view.manifest.rows if rows is None else rows, summary)
    for stage in {stage for job in jobs for stage in job.stages}:
        stage.check_current(view)
    if not jobs:
        with suppress(OSError):  # a read-only cache that has everything is no failure
            _register(view, stages)
    try:
        if jobs:
            _register(view, stages)
        _warn_of_missing_frames(jobs)
        for wave in sorted({stage.wave for job in jobs for stage in job.stages}):
            if due := _jobs_of_wave(jobs, wave, summary):
                _assign_fingerprints(due, view)
                _run_jobs(due, view, summary, device, batch_size, workers, ray)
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
    return summary


def _plan_jobs(
    view: CacheView, requested: Sequence[Stage], rows: Sequence[Row], summary: ExtractionSummary
) -> list[Job]:
    """One for each source that lacks an entry, so identical videos are computed once. `summary` learns of the rest."""
    sources = view.sources
    held = {each.stage: view.cache.held(each.features.recipe) for each in summary.stages}

    def lacking(stages: Sequence[Stage], key: str | None) -> set[Stage]:
        """An upstream is needed only for a stage that is lacking itself."""
        found = {stage for stage in stages if key not in held[stage]}
        return found.union(*(lacking(stage.upstreams, key) for stage in found))

    jobs: dict[str, Job] = {}
    for row in rows:
        key = sources.known[row.id].key if row.id in sources.known else None
        for each in summary.stages:
            if key in held[each.stage]:
                each.cached += 1
        needed = lacking(requested, key)
        if not needed:
            continue
        if key is None or row.id in sources.absent:
            summary.failures[row.id] = sources.absent[row.id]
        elif key in jobs:
            jobs[key].ids.append(row.id)
        else:
            jobs[key] = _job(view, row, [stage for stage in held if stage in needed])
    return list(jobs.values())


def _register(view: CacheView, stages: Sequence[Stage]) -> None:
    for stage in stages:
        view.cache.register(stage.features)
    view.sources.leave_record(view.cache)


def _jobs_of_wave(jobs: Sequence[Job], wave: int, summary: ExtractionSummary) -> list[Job]:
    due = []
    for job in jobs:
        stages = [stage for stage in job.stages if stage.wave == wave]
        if stages and job.ids[0] not in summary.failures:
            due.append(replace(job, stages=stages))
    return due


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


def _job(view: CacheView, row: Row, stages: list[Stage]) -> Job:
    imported = {}
    for stage in stages:
        for read in stage.features.upstreams:
            if read.imported and row.id in view.sources_of(read):
                imported[read.handle] = view.sources_of(read)[row.id]
    stamp = view.sources.stamps[row.id]
    source = view.sources.known[row.id]
    return Job([row.id], view.manifest.video_path(row), stamp, source, stages, imported)


def _run_jobs(
    jobs: list[Job],
    view: CacheView,
    summary: ExtractionSummary,
    device: str | None,
    batch_size: int | None,
    workers: int | None,
    ray: str | None,
) -> None:
    from pipeline.cluster import dispatch, local, on_ray  # these import torch, which takes seconds
    from pipeline.hardware.devices import pick_devices
    from pipeline.running.runner import Engine

    devices = [] if ray else pick_devices(device)
    if len(devices) == 1:
        stages = list(dict.fromkeys(stage for job in jobs for stage in job.stages))
        Engine(stages, view.cache, devices[0], batch_size, workers).run(jobs, summary)
        return
    with on_ray.ray_pool(ray, device) if ray else local.local_pool(list(map(str, devices))) as pool:
        dispatch.dispatch(pool, jobs, view.cache, summary, batch_size, workers)
