"""Records of which content each manifest row had, for when the videos are not at hand."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cache.files import read_json, write_json
from cache.recipe import key_of
from data_manifests import InputError, Row


class Content(NamedTuple):
    digest: str
    is_folder: bool


@dataclass(frozen=True)
class Record:
    """Immutable, and named by its rows: a changed data set gets a new record, and no process overwrites another's."""

    key: str
    manifest: str
    made: str
    rows: dict[str, tuple[str, str, bool]]  # id: video as written, digest, is_folder

    def content_of(self, row: Row) -> Content | None:
        if row.id not in self.rows:
            return None
        video, digest, is_folder = self.rows[row.id]
        return Content(digest, is_folder) if row.video in (None, video) else None


def save_record(folder: Path, manifest_path: Path, rows: list[Row], contents: Mapping[str, Content]) -> None:
    listed = {row.id: [row.video, *contents[row.id]] for row in rows if row.id in contents}
    path = folder / f"{key_of(listed, length=12)}.json"
    if listed and not path.exists():
        made = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        write_json(path, {"manifest": str(manifest_path.resolve()), "made": made, "rows": listed}, indent=None)


def load_records(folder: Path) -> list[Record]:
    records = []
    for path in folder.glob("*.json"):
        try:
            record = Record(key=path.stem, **read_json(path))
            intact = key_of(record.rows, length=12) == record.key
        except (ValueError, TypeError):
            intact = False
        if not intact:
            raise InputError(f"The record {path} is damaged. Delete it, and run `pipe` again where the videos are.")
        records.append(record)
    return sorted(records, key=lambda record: record.made)
