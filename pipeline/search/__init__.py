"""`pipe search`: the moments of cached videos that are most like some words, or like another moment."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cache.arrays import Arrays
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import count, some
from data_manifests.numbers import parse_seconds
from data_manifests.segments import Segment
from pipeline.events import Event
from pipeline.search.features import find_features
from pipeline.search.moments import Moment, best_moments
from pipeline.search.similarity import similarities, usual_vector

log = logging.getLogger("groupact")
EXAMPLE_REACH = 1.0  # seconds to either side of an example's time


@dataclass(frozen=True)
class Results:
    query: str
    rows: list[Row]  # that were searched
    moments: list[Moment]  # the best first
    failures: dict[str, str]  # by id

    def records(self) -> list[dict[str, object]]:
        """As `--json` prints them."""
        return [
            {"id": each.row.id, "video": each.row.video, "start": each.start, "end": each.end}
            | {"similarity": each.similarity, "label": self.query}
            for each in self.moments
        ]

    def events(self) -> list[Event]:
        return [Event(each.row, Segment(each.start, each.end, self.query)) for each in self.moments]


def search(
    view: CacheView,
    text: str | None = None,
    *,
    like: str | None = None,
    backbone: str | None = None,
    top: int = 20,
    extract: bool = False,
    device: str | None = None,
) -> Results:
    """`like` is `ID` or `ID@TIME`. The example itself is no result."""
    text = " ".join((text or "").split())
    if bool(text) == bool(like):
        raise InputError('Give either some words, as in `pipe search "a tackle"`, or --like ID@TIME.')
    example = _example_named(view, like) if like else None
    features, failures = find_features(view, backbone, bool(text), extract, device)
    missing = {row.id for row in view.missing(features, view.manifest.rows)}
    if not (rows := [row for row in view.manifest.rows if row.id not in missing]):
        raise InputError(f"{features.handle} has no entry for any video of {view.manifest.path}. Add --extract.")
    if unsearched := sorted(missing - failures.keys()):
        log.warning(f"{count(len(unsearched), 'video')} were not searched ({some(unsearched)}). --extract adds them.")

    usual = usual_vector(view, features, rows)
    if example:
        query = _mean_of_example(view, features, example) - usual
    else:
        from pipeline.search.words import vector_of_words  # transformers is slow to import

        query = vector_of_words(view, features, text)
    curves = _curves(view, features, rows, query, usual)
    return Results(text or f"like {like}", rows, best_moments(curves, top, without=example), failures)


def _curves(
    view: CacheView, features: FeatureSet, rows: Sequence[Row], query: np.ndarray, usual: np.ndarray
) -> Iterator[tuple[Row, np.ndarray, np.ndarray]]:
    for row in rows:
        entry = view.read(features, row.id, ["features", "times"])
        yield row, entry["times"], similarities(entry["features"], query, usual)


def _example_named(view: CacheView, like: str) -> Row:
    """Its row, cut to the moment. An id may have an @ of its own."""
    name, at, time = like.rpartition("@")
    if not at or any(like in (row.id, row.video) for row in view.manifest.rows):
        return view.manifest.row(like)
    try:
        seconds = parse_seconds(time)
    except ValueError as error:
        raise InputError(f"--like {like}: {time!r} {error}.") from None
    return replace(view.manifest.row(name), start=seconds - EXAMPLE_REACH, end=seconds + EXAMPLE_REACH)


def _mean_of_example(view: CacheView, features: FeatureSet, example: Row) -> np.ndarray:
    if not view.holds(features, example.id):
        raise InputError(f"{features.handle} has no entry for {example.id}. Add --extract.")
    entry: Arrays = view.read(features, example.id, ["features", "times"])
    if example == view.manifest.row(example.id):
        return entry["features"].mean(axis=0, dtype=np.float32)
    times = entry["times"]
    seconds = example.start + EXAMPLE_REACH
    if not times.min() - EXAMPLE_REACH <= seconds <= times.max() + EXAMPLE_REACH:
        raise InputError(f"--like: {example.id} has features from {times.min():g} to {times.max():g} s only.")
    distances = abs(times.mean(axis=1) - seconds)
    return entry["features"][distances <= max(EXAMPLE_REACH, distances.min())].mean(axis=0, dtype=np.float32)
