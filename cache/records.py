"""Records of which content each manifest row had: for when the videos are not at hand, and for who uses an entry."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cache.files import json_files, read_json, write_json
from cache.recipe import Source, footage_of, key_of
from data_manifests import InputError, Row


class Content(NamedTuple):
    digest: str
    is_folder: bool

    @classmethod
    def of(cls, source: Source) -> "Content":
        return cls(source.digest, source.folder_fps is not None)


class Recorded(NamedTuple):
    video: str  # as written
    digest: str
    is_folder: bool
    source_key: str


@dataclass(frozen=True)
class Record:
    """Immutable, and named by its manifest and rows: a changed data set gets a new one, and none is overwritten."""

    key: str
    manifest: str
    made: str
    rows: dict[str, Recorded]  # by id

    def content_of(self, row: Row) -> Content | None:
        then = self.rows.get(row.id)
        return Content(then.digest, then.is_folder) if then and row.video in (None, then.video) else None

    def contradicts(self, row: Row, source: Source) -> bool:
        then = self.content_of(row)
        return then is not None and footage_of(then.digest) != source.footage


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def located(manifest: str, cache: Path) -> str:
    """A pack's records give their manifest's path from the cache."""
    return str((cache / manifest).resolve()) if manifest.startswith("..") else manifest


def save_record(folder: Path, manifest: str, rows: list[Row], sources: Mapping[str, Source]) -> None:
    listed = {
        row.id: [row.video, *Content.of(sources[row.id]), sources[row.id].key] for row in rows if row.id in sources
    }
    path = folder / f"{key_of([manifest, listed], length=12)}.json"
    if listed and not path.exists():
        write_json(path, {"manifest": manifest, "made": now(), "rows": listed}, indent=None)


def load_records(folder: Path) -> list[Record]:
    """The oldest first."""
    records = []
    for path in json_files(folder):
        try:
            saved = read_json(path)
            rows = {id: Recorded(*each) for id, each in saved["rows"].items()}
            records.append(Record(path.stem, located(saved["manifest"], folder.parent), saved["made"], rows))
            intact = key_of([saved["manifest"], rows], length=12) == path.stem
        except (ValueError, TypeError, KeyError, AttributeError):
            intact = False
        if not intact:
            raise InputError(f"The record {path} is damaged. Delete it, and run `pipe` again where the videos are.")
    return sorted(records, key=lambda record: record.made)
