"""One importer for each layout of a data set, and the table of their names. All give the same kind of manifest."""

import os
from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.importers import collective, folder, nba, volleyball
from data_manifests.importers.base import Importer, Listing
from data_manifests.manifest import default_id
from data_manifests.table import write_table

IMPORTERS = {  # in the order in which they are tried
    "volleyball": Importer(volleyball.recognises, volleyball.read),
    "nba": Importer(nba.recognises, nba.read),
    "collective": Importer(collective.recognises, collective.read),
    "folder": Importer(Path.is_dir, folder.read),
}


def write_manifest(source: Path, out: Path, format: str | None = None) -> tuple[str, Listing]:
    """List the data set at `source` in `out`. Returns its format, given or recognised, and what was listed."""
    if format is not None and format.lower() not in IMPORTERS:
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(IMPORTERS)}.")
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder that holds the videos.")
    if out.exists():
        raise InputError(
            f"{out} already exists and may hold your labels. Choose another file with --out, or delete it."
        )
    format = format.lower() if format else next(name for name, each in IMPORTERS.items() if each.recognises(source))
    listing = IMPORTERS[format].read(source)
    if not listing.rows:
        problem = f"{source} holds no usable clips in the {format} layout. Check the folder and --format."
        raise InputError("\n".join([problem, *listing.omissions()]))

    paths = [_relative(Path(str(row["video"])), out.parent) for row in listing.rows]
    own_ids = "id" not in listing.rows[0] and len(set(map(default_id, paths))) < len(paths)  # a.mp4 beside a.avi
    named = ("video", "id") if own_ids else ("video",)
    rows = [row | dict.fromkeys(named, path) for row, path in zip(listing.rows, paths, strict=True)]
    out.parent.mkdir(parents=True, exist_ok=True)
    write_table(out, list(rows[0]), (list(row.values()) for row in rows))
    return format, listing


def _relative(video: Path, folder: Path) -> str:
    path = Path(os.path.relpath(video, folder)).as_posix()
    if path != path.strip() or "\\" in path or path != path.encode(errors="replace").decode():
        raise InputError(f"Rename {path!r}: a manifest cannot hold its backslash, outer space or non-UTF-8 bytes.")
    return path
