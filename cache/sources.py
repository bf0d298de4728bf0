"""From manifest rows to sources: by looking at the videos, or else from the cache's records."""

import logging
import time
from dataclasses import dataclass, field

from cache.digests import Stamp
from cache.recipe import Source
from cache.records import Content, Record, load_records, save_record
from cache.store import Cache
from data_manifests import InputError, Manifest, Row
from data_manifests.errors import bullet_list, count

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 5.0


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

    def leave_record(self, cache: Cache) -> None:
        if self.manifest.is_file:
            seen = {id: self.known[id] for id in self.stamps}
            save_record(cache.records_folder, str(self.manifest.path.resolve()), self.manifest.rows, seen)


def find_sources(manifest: Manifest, cache: Cache, record: str | None = None) -> Sources:
    """Identify every row's content. `record` is the key of the record to trust for videos that are not there."""
    sources = Sources(manifest)
    looked_at: dict[str | None, tuple[Stamp, Content] | str] = {None: "the row names no video"}
    noted = time.monotonic()
    for done, row in enumerate(manifest.rows):
        if row.video not in looked_at:
            looked_at[row.video] = _look(manifest, row, cache)
        found = looked_at[row.video]
        if isinstance(found, str):
            sources.absent[row.id] = found
        else:
            sources.stamps[row.id], sources.known[row.id] = found[0], _source(row, found[1])
        if time.monotonic() - noted > NOTE_EVERY_SECONDS:
            log.info(f"Reading new videos once to identify them: {done + 1:,} of {len(manifest.rows):,}")
            noted = time.monotonic()
    cache.digests.save()
    is_for_imports = any(path.stem == record for path in cache.imports_folder.glob("*/*.json"))
    if sources.absent and manifest.is_file and not is_for_imports:
        _consult_records(sources, cache, record)
    return sources


def _look(manifest: Manifest, row: Row, cache: Cache) -> tuple[Stamp, Content] | str:
    path = manifest.video_path(row)
    try:
        stamp = Stamp.of(path)
        if stamp.frames == []:
            return f"the folder {path} holds no numbered frames"
        return stamp, Content(cache.digests.of_video(path, stamp), stamp.frames is not None)
    except FileNotFoundError:
        return f"{path} does not exist" + " (paths are relative to the manifest's folder)" * manifest.is_file
    except (OSError, ValueError) as error:
        return f"{path} cannot be read: {getattr(error, 'strerror', None) or error}"


def _consult_records(sources: Sources, cache: Cache, chosen: str | None) -> None:
    rows, records = sources.manifest.rows, load_records(cache.records_folder)
    unseen = [row for row in rows if row.id in sources.absent]
    if chosen:
        matching = [record for record in records if record.key == chosen]
        if not matching:
            raise InputError(f"The cache has no record {chosen!r}. It has:\n{_describe(records, unseen, cache)}")
    else:
        # A record that a video at hand contradicts describes another data set, or another state of this one.
        seen = [(row, sources.known[row.id]) for row in rows if row.id in sources.stamps]
        matching = [
            record
            for record in records
            if any(map(record.content_of, unseen)) and not any(record.contradicts(row, source) for row, source in seen)
        ]
    disputed = []
    for row in unseen:
        contents = {content for record in matching if (content := record.content_of(row))}
        if len(contents) == 1:
            sources.known[row.id] = _source(row, contents.pop())
        elif contents:
            disputed.append(row)
    if disputed:
        sources.conflict = (
            f"{count(len(disputed), 'video')} (such as {disputed[0].id!r}) cannot be found, and the cache's records "
            f"disagree on their content:\n{_describe(matching, unseen, cache)}\nChoose one with --record KEY."
        )
    elif recorded := sum(row.id in sources.known for row in unseen):
        here = str(sources.manifest.path.resolve())
        sources.elsewhere = not chosen and not sources.stamps and all(record.manifest != here for record in matching)
        note = f"{count(recorded, 'video')} not found; going by the cache's record of {matching[-1].manifest}."
        if sources.elsewhere:
            log.warning(f"{note} If that is another data set with the same file names, correct the paths.")
        else:
            log.info(note)


def _describe(records: list[Record], rows: list[Row], cache: Cache) -> str:
    extracted = set[str]().union(*(cache.held(features.recipe) for features in cache.feature_sets()))
    lines = []
    for record in records:
        keys = [_source(row, content).key for row in rows if (content := record.content_of(row))]
        coverage = f"matches {len(keys)} of {len(rows)} rows, {sum(key in extracted for key in keys)} with features"
        lines.append(f"{record.key}  from {record.manifest}, {record.made}; {coverage}")
    return bullet_list(lines, limit=100)


def _source(row: Row, content: Content) -> Source:
    return Source(content.digest, row.start, row.end, row.fps if content.is_folder else None)
