"""The tracks and group measures behind a model's inputs, if it has any."""

from typing import Any

from cache.arrays import StoredEntry
from cache.view import CacheView
from heads.runs.model import Model
from pipeline.people.findings import out_of_formation, out_of_time


def entry_behind(model: Model, view: CacheView, id: str, kind: str) -> StoredEntry | None:
    """Tracks that only served to choose actors count for nothing: their key frames may be far apart."""
    read = list(model.features_read.values())
    read += [each.upstreams[0] for each in read if each.recipe.extractor == "group"]
    for features in read:
        if features.recipe.extractor == kind and view.holds(features, id):
            return view.entry(features, id)
    return None


def findings(model: Model, view: CacheView, id: str) -> dict[str, Any]:
    """To go with an answer."""
    found = {}
    if tracks := entry_behind(model, view, id, "tracks"):
        found["out_of_time"] = out_of_time(tracks)
    if group := entry_behind(model, view, id, "group"):
        found["out_of_formation"] = out_of_formation(group.read())
    return found
