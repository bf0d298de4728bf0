"""What the cache holds for a manifest, and why it lacks the rest."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from cache.identity.video_records import RecordedVideo, load_records
from cache.recipe import footage_of
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import Row

DAMAGED = "its entry was damaged"
NEW = "not extracted yet"
OUTDATED = "an earlier groupact misread the video"


@dataclass(frozen=True)
class Coverage:
    name: str
    key: str
    done: int
    missing: int
    damaged: int  # of the missing
    bytes: int
    command: str
    reasons: dict[str, list[str]]  # for each, the ids that are missing because of it


def coverage(view: CacheView) -> list[Coverage]:
    """One line for each feature set that has, had or failed to make an entry for this manifest."""

    @cache
    def earlier() -> dict[str, list[RecordedVideo]]:
        by_id = defaultdict(list)
        here = str(view.manifest.path.resolve())
        for record in load_records(view.cache.records_folder):
            if record.manifest == here:
                for id, then in record.rows.items():
                    by_id[id].append(then)
        return by_id

    lines = []
    for features in map(view.as_made, view.cache.feature_sets()):
        recipe = features.recipe
        sources = view.sources_of(features)
        missing = view.missing(features, view.manifest.rows)
        held = view.cache.held(recipe)
        reasons, was_tried = _reasons(view, features, missing, held, earlier)
        if (done := len(view.manifest.rows) - len(missing)) or was_tried:
            size = view.cache.bytes_of(recipe, {source.key for source in sources.values()} & held)
            damaged = len(reasons.get(DAMAGED, []))
            lines.append(
                Coverage(features.name, recipe.key, done, len(missing), damaged, size, features.command, reasons)
            )
    return lines


def _reasons(
    view: CacheView,
    features: FeatureSet,
    missing: Sequence[Row],
    held: set[str],
    earlier: Callable[[], dict[str, list[RecordedVideo]]],
) -> tuple[dict[str, list[str]], bool]:
    """Also whether any of them shows that these features were made, or tried, for this manifest."""
    sources = view.sources_of(features)
    reasons = defaultdict(list)
    was_tried = False
    damaged = view.cache.damaged(features.recipe)
    failures = view.cache.failures(features.recipe)
    outdated = view.cache.outdated(features.recipe)
    for row in missing:
        source = sources.get(row.id)
        reason = None
        if source and source.key in failures:
            reason = f"it failed: {failures[source.key]}"
        elif source and source.key in damaged:
            reason = DAMAGED
        elif source and source.key in outdated:
            reason = OUTDATED
        elif source and (stale := [then for then in earlier().get(row.id, []) if then.source_key in held]):
            same_video = stale[-1].digest == source.digest
            reason = f"its entry is stale, because {'its start, end or fps' if same_video else 'the video'} has changed"
            if not same_video and footage_of(stale[-1].digest) == source.footage:
                reason = "its entry is stale, because other frames count as missing than when it was made"
        was_tried |= reason is not None
        if features.imported:
            reason = reason or "not imported, or its video, start or end has changed since"
        reasons[reason or ("its video cannot be found or read" if row.id in view.sources.absent else NEW)].append(
            row.id
        )
    return dict(reasons), was_tried
