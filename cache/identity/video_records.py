"""Records of videos. Each is immutable and named by its rows, so a changed data set gets a new one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cache.files import json_files, read_json, write_json
from cache.identity.records import Record, located, now
from cache.recipe import Source, footage_of, key_of
from data_manifests import InputError, Row


class RecordedVideo(NamedTuple):
    video: str  # as written
    digest: str
    is_folder: bool
    source_key: str


@dataclass(frozen=True)
class VideoRecord(Record):
    rows: dict[str, RecordedVideo]  # by id

    def source_of(self, row: Row, seen: Source | None) -> Source | None:
        then = self.rows.get(row.id)
        if then is None or row.video not in (None, then.video):
            return None
        return source_for(row, then.digest, then.is_folder)

    def source_keys(self) -> set[str]:
        return {row.source_key for row in self.rows.values()}

    def contradicts(self, row: Row, seen: Source) -> bool:
        then = self.source_of(row, seen)
        return then is not None and footage_of(then.digest) != seen.footage


def source_for(row: Row, digest: str, is_folder: bool) -> Source:
    return Source(digest, row.start, row.end, row.fps if is_folder else None)


def save_record(folder: Path, manifest: str, rows: list[Row], sources: Mapping[str, Source]) -> None:
    listed = {}
    for row in rows:
        if source := sources.get(row.id):
            listed[row.id] = [row.video, source.digest, source.folder_fps is not None, source.key]
    path = folder / f"{key_of([manifest, listed], length=12)}.json"
    if listed and not path.exists():
        write_json(path, {"manifest": manifest, "made": now(), "rows": listed}, indent=None)


def load_records(folder: Path) -> list[VideoRecord]:
    """The oldest first."""
    records = []
    for path in json_files(folder):
        try:
            saved = read_json(path)
            rows = {id: RecordedVideo(*each) for id, each in saved["rows"].items()}
            records.append(VideoRecord(path.stem, located(saved["manifest"], folder.parent), saved["made"], rows))
            intact = key_of([saved["manifest"], rows], length=12) == path.stem
        except (ValueError, TypeError, KeyError, AttributeError):
            intact = False
        if not intact:
            raise InputError(f"The record {path} is damaged. Delete it, and run `pipe` again where the videos are.")
    return sorted(records, key=lambda record: record.made)
