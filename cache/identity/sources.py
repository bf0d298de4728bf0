"""From manifest rows to sources: by looking at the videos, or else from the cache's records."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cache.identity.digests import Stamp
from cache.identity.records import Record, consult
from cache.identity.video_records import load_records, save_record, source_for
from cache.recipe import Source
from cache.store import Cache
from data_manifests import InputError, Manifest, Row
from data_manifests.errors import bullet_list, count
from data_manifests.progress import with_progress

log = logging.getLogger("groupact")


class _Seen(NamedTuple):
    stamp: Stamp
    digest: str


@dataclass
class Sources:
    """What is known of each row, by id."""

    manifest: Manifest
    known: dict[str, Source] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of the videos that are at hand
    absent: dict[str, str] = field(default_factory=dict)  # why each of the others is not
    conflict: str | None = None  # set when records disagree on some absent videos
    elsewhere: bool = False  # no video is at hand, and the records were made for a manifest in another place

    def require_agreement(self) -> None:
        if self.conflict:
            raise InputError(self.conflict)

    @property
    def seen(self) -> dict[str, Source]:
        """Of the videos that are at hand."""
        return {id: self.known[id] for id in self.stamps}

    def leave_record(self, cache: Cache) -> None:
        if self.manifest.is_file:
            save_record(cache.records_folder, str(self.manifest.path.resolve()), self.manifest.rows, self.seen)


def find_sources(manifest: Manifest, cache: Cache, record: str | None = None) -> Sources:
    """Identify every row's content. `record` is the key of the record to trust for videos that are not there."""
    sources = Sources(manifest)
    looked_at: dict[str | None, _Seen | str] = {None: "the row names no video"}
    for row in with_progress(manifest.rows, "Reading new videos once to identify them"):
        if row.video not in looked_at:
            looked_at[row.video] = _look(manifest, row, cache)
        found = looked_at[row.video]
        if isinstance(found, str):
            sources.absent[row.id] = found
        else:
            sources.stamps[row.id] = found.stamp
            sources.known[row.id] = source_for(row, found.digest, is_folder=found.stamp.frames is not None)
    cache.digests.save()
    is_for_imports = any(path.stem == record for path in cache.imports_folder.glob("*/*.json"))
    if sources.absent and manifest.is_file and not is_for_imports:
        _consult_records(sources, cache, record)
    return sources


def _look(manifest: Manifest, row: Row, cache: Cache) -> _Seen | str:
    """Or else the reason why it cannot be seen."""
    path = manifest.video_path(row)
    try:
        stamp = Stamp.of(path)
        if stamp.frames == []:
            return f"the folder {path} holds no numbered frames"
        return _Seen(stamp, cache.digests.of_video(path, stamp))
    except FileNotFoundError:
        if manifest.is_file:
            return f"{path} does not exist (paths are relative to the manifest's folder)"
        return f"{path} does not exist"
    except (OSError, ValueError) as error:
        return f"{path} cannot be read: {getattr(error, 'strerror', None) or error}"


def _consult_records(sources: Sources, cache: Cache, chosen: str | None) -> None:
    records = load_records(cache.records_folder)
    unseen = [row for row in sources.manifest.rows if row.id in sources.absent]
    if chosen:
        trusted = [record for record in records if record.key == chosen]
        if not trusted:
            raise InputError(f"The cache has no record {chosen!r}. It has:\n{_describe(records, unseen, cache)}")
    else:
        # A record that a video at hand contradicts describes another data set, or another state of this one.
        seen = [(row, sources.known[row.id]) for row in sources.manifest.rows if row.id in sources.stamps]
        trusted = [record for record in records if not any(record.contradicts(*each) for each in seen)]
    found = consult(trusted, unseen, seen={})
    sources.known |= found.sources
    if found.disputed:
        sources.conflict = (
            f"{count(len(found.disputed), 'video')} (such as {found.disputed[0].id!r}) cannot be found, and the "
            f"cache's records disagree on their content:\n{_describe(found.fitting, unseen, cache)}\n"
            "Choose one with --record KEY."
        )
    elif found.sources:
        here = str(sources.manifest.path.resolve())
        sources.elsewhere = not chosen and not sources.stamps and all(each.manifest != here for each in found.fitting)
        newest = found.fitting[-1]
        note = f"{count(len(found.sources), 'video')} not found; going by the cache's record of {newest.manifest}."
        if sources.elsewhere:
            log.warning(f"{note} If that is another data set with the same file names, correct the paths.")
        else:
            log.info(note)


def _describe(records: Sequence[Record], rows: list[Row], cache: Cache) -> str:
    extracted = set[str]().union(*(cache.held(features.recipe) for features in cache.feature_sets()))
    lines = []
    for record in records:
        keys = [source.key for source in consult([record], rows, seen={}).sources.values()]
        coverage = f"matches {len(keys)} of {len(rows)} rows, {sum(key in extracted for key in keys)} with features"
        lines.append(f"{record.key}  from {record.manifest}, {record.made}; {coverage}")
    return bullet_list(lines, limit=100)
