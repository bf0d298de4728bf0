"""A manifest as a run saw it, if that cut its recordings into stretches."""

from collections import defaultdict
from dataclasses import replace

from cache.stretches import StretchView
from cache.view import CacheView
from heads.runs.description import Description


def as_cut_by(description: Description, view: CacheView) -> CacheView:
    stretches = defaultdict(list)
    for used in description.rows:
        if used.stretch_of:
            stretches[used.source.digest].append(used)
    if not stretches:
        return view
    backbone = description.features["backbone"]
    sources = view.sources_of(backbone) | view.sources.known
    rows = []
    whole_ids: dict[str, str] = {}
    for row in view.manifest.rows:
        own = [
            replace(row, id=used.id, start=used.source.start, end=used.source.end, split=used.split, group=None)
            for used in (stretches.get(sources[row.id].digest, []) if row.id in sources else [])
            if used.stretch_of == row.id and not row.split
        ]
        whole_ids |= {each.id: row.id for each in own}
        rows += own or [row]
    return StretchView(view, rows, whole_ids, backbone) if whole_ids else view
