"""Features made elsewhere, into the cache."""

import math
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
import xxhash

from cache.arrays import Arrays
from cache.identity.import_records import import_recipe
from cache.recipe import Source
from cache.store import FeatureSet, check_name
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.annotations import segments_of
from data_manifests.errors import bullet_list
from pipeline.importing import layouts
from pipeline.importing.files import loaders_of
from pipeline.video.reading import UnreadableRow, opened


@dataclass
class Imported:
    features: FeatureSet
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of each imported id's main array
    failures: dict[str, str] = field(default_factory=dict)
    kept: int = 0  # rows that the file lacks, but an earlier import has
    unused: int = 0  # keys that no row has


def import_features(
    view: CacheView,
    name: str,
    path: Path,
    *,
    channels_first: bool = False,
    fps: float | None = None,
    spread: bool = False,
    boxes: str | FeatureSet | None = None,
) -> Imported:
    """Store each row's array. Without `fps` or `spread` the rows have no clock, and their `times` are zero."""
    check_name(name)
    if fps is not None and (spread or not 0 < fps < math.inf):
        raise InputError("Give either --fps with a rate above zero, or --spread.")
    found_boxes = view.require(boxes) if isinstance(boxes, str) else boxes
    if boxes and not (fps or spread):
        raise InputError("--boxes joins by time. Add --fps R or --spread.")
    options = []
    if channels_first:
        options.append("--channels-first")
    if spread:
        options.append("--spread")
    if fps:
        options += ["--fps", f"{fps:.10g}"]
    if found_boxes:
        options += ["--boxes", found_boxes.name]
    command = shlex.join(["pipe", "import", name, str(path.absolute()), *options])
    keywords = {"channels_first": channels_first, "fps": fps, "spread": spread}
    features = FeatureSet(name, import_recipe(name), command, keywords, upstreams=(found_boxes,) if found_boxes else ())

    loaders = {unicodedata.normalize("NFC", key): loader for key, loader in loaders_of(path).items()}
    rows = view.manifest.rows
    is_one_for_one = len(loaders) == len(rows) == 1 and not view.manifest.is_file
    keys = {rows[0].id: next(iter(loaders))} if is_one_for_one else _keys_of(rows, loaders.keys(), path)
    outcome = Imported(features, unused=len(loaders.keys() - set(keys.values())))
    sources = {}
    first: tuple[str, Arrays] | None = None
    for row in rows:
        if row.id not in keys:
            continue
        try:
            value = loaders[keys[row.id]]()
            if isinstance(value, Mapping):
                arrays = layouts.detections(value, fps or row.fps)
            else:
                arrays = layouts.main_array(value, channels_first, of_actors=bool(boxes))
                arrays["times"] = _times(view, row, len(next(iter(arrays.values()))), fps, spread)
            if found_boxes:
                arrays = layouts.with_boxes(arrays, _boxes_of(view, found_boxes, row))
        except InputError as error:
            outcome.failures[row.id] = error.reason if isinstance(error, UnreadableRow) else str(error)
            continue
        first = first or (row.id, arrays)
        _require_one_width(first, (row.id, arrays), channels_first)
        sources[row.id] = _store(view, features, arrays)
        outcome.shapes[row.id] = next(iter(arrays.values())).shape
    if not sources:
        lines = [f"{id}: {reason}" for id, reason in outcome.failures.items()]
        raise InputError(f"Nothing in {path} could be imported:\n{bullet_list(lines, limit=5)}")

    view.record_import(features, sources, dropped=outcome.failures.keys())
    view.cache.sweep(features.recipe)
    lacking = {row.id for row in view.missing(features, view.manifest.rows)}
    outcome.kept = len(view.manifest.rows) - len(lacking) - len(sources)
    outcome.failures |= dict.fromkeys(lacking - keys.keys(), f"{path} has nothing under this id")
    return outcome


def _keys_of(rows: list[Row], keys: Collection[str], path: Path) -> dict[str, str]:
    """Each row's key: its id, its id with underscores for slashes, or the id's last part if no other row shares it."""
    last_parts = Counter(PurePosixPath(row.id).name for row in rows)
    ids = {row.id for row in rows}
    found = {}
    for row in rows:
        last = PurePosixPath(row.id).name
        others = [row.id.replace("/", "_")]
        if last_parts[last] == 1:
            others.append(last)
        candidates = [row.id, *(key for key in others if key not in ids)]
        if key := next((key for key in candidates if key in keys), None):
            found[row.id] = key
    if not found:
        theirs, ours = (", ".join(map(repr, list(names)[:3])) or "none" for names in (keys, [row.id for row in rows]))
        raise InputError(f"No key in {path} is an id of the manifest. Its first keys: {theirs}. The first ids: {ours}.")
    return found


def _boxes_of(view: CacheView, features: FeatureSet, row: Row) -> Arrays:
    arrays = view.read(features, row.id) if view.holds(features, row.id) else {}
    if "boxes" not in arrays:
        raise InputError(f"{features.name} has no boxes for it")
    return arrays


def _times(view: CacheView, row: Row, rows: int, fps: float | None, spread: bool) -> np.ndarray:
    if not fps and not spread:
        return np.zeros((rows, 2))
    step = 1 / fps if fps else (_end_of(view, row) - row.start) / rows
    return row.start + np.add.outer(np.arange(rows), [0, 1]) * step


def _end_of(view: CacheView, row: Row) -> float:
    if row.id in view.sources.stamps:
        with opened(view, row) as (_, part):
            return part.end
    segments = segments_of(view.manifest, row) if row.segments and not row.end else []
    if (end := row.end or (segments[-1].end if segments else 0)) <= row.start:
        raise InputError("--spread needs its length, from the video, an `end` column or its segments")
    return end


def _require_one_width(first: tuple[str, Arrays], other: tuple[str, Arrays], channels_first: bool) -> None:
    (kind, a), (other_kind, b) = (next(iter(arrays.items())) for _, arrays in (first, other))
    if kind != other_kind or (kind != "boxes" and a.shape[1:] != b.shape[1:]):
        turned = f" {'Leave out' if channels_first else 'Add'} --channels-first?" if len(a) == len(b) else ""
        raise InputError(
            f"The rows of {first[0]} and {other[0]} differ in width: read with rows first, their shapes are "
            f"{a.shape} and {b.shape}. Nothing was imported.{turned}"
        )


def _store(view: CacheView, features: FeatureSet, arrays: Arrays) -> Source:
    """Written even if it is there, which also mends a damaged entry."""
    digest = xxhash.xxh3_128()
    for name, array in arrays.items():
        if name != "times" or "scores" in arrays:  # even rows' times follow from the source's start and end
            digest.update(f"{name} {array.dtype} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
    source = Source(digest.hexdigest(), float(arrays["times"][0, 0]), float(arrays["times"][-1, 1]) or None)
    writer = view.cache.writer(features.recipe, source)
    writer.append(arrays)
    writer.commit()
    return source
