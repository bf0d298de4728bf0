"""Extraction from Python: work out what the cache lacks, and run only that."""

import errno
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from cache.entry import Arrays
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list
from pipeline.extractors import Extractor
from pipeline.feeding import Job
from pipeline.outcome import Outcome, StageOutcome
from pipeline.stages import Stage, plan_stages


def extract(
    view: CacheView,
    extractors: Mapping[str, Extractor],
    *,
    device: str | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
) -> Outcome:
    """Fill the cache with each named extractor's entries, decoding every video once.

    A video that fails is listed in the outcome, and the others go on.
    """
    require_videos(view)
    return run_stages(view, plan_stages(extractors, view), device=device, batch_size=batch_size, workers=workers)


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
        if lacking:
            from pipeline.runner import run_jobs  # imports torch, which takes seconds

            jobs = []
            for same, needed in lacking.values():
                path, id = view.manifest.video_path(same[0]), same[0].id
                imported = {stage: partial(read_boxes, view, read, id) for stage in needed if (read := stage.imported)}
                jobs.append(
                    Job([row.id for row in same], path, sources.stamps[id], sources.known[id], needed, imported)
                )
            run_jobs(jobs, cache, outcome, device, batch_size, workers)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM):
            raise
        raise InputError(
            f"The cache {cache.root} cannot be written: {error.strerror}. Finished videos are kept, and the same "
            "command carries on once there is room and access. Or choose another folder with --cache."
        ) from error
    for stage in stages:
        cache.sweep(stage.features.recipe)
    return outcome


def read_boxes(view: CacheView, features: FeatureSet, id: str) -> Arrays:
    arrays = view.read(features, id) if view.holds(features, id) else {}
    if "boxes" not in arrays:
        raise InputError(f"{features.name} has no boxes for it")
    return arrays
