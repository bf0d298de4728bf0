"""One importer for each layout of a data set, and the table of their names. All give the same kind of manifest."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from data_manifests import segments
from data_manifests.annotations import Choice
from data_manifests.errors import InputError, some
from data_manifests.importers import (
    aqa7,
    collective,
    finediving,
    folder,
    logo,
    mstcn,
    mtl_aqa,
    nba,
    rhythmic_gymnastics,
    volleyball,
)
from data_manifests.importers.base import Importer, Listing, Selection
from data_manifests.importers.names import fill_from_paths, fill_splits
from data_manifests.importers.pairing import pair_annotations
from data_manifests.importers.sheet import join_sheet
from data_manifests.manifest import default_id
from data_manifests.table import write_table

IMPORTERS = {  # in the order in which they are tried
    "volleyball": Importer(volleyball.recognises, volleyball.read),
    "nba": Importer(nba.recognises, nba.read),
    "collective": Importer(collective.recognises, collective.read),
    "mstcn": Importer(mstcn.recognises, mstcn.read, ("split", "fps")),
    "logo": Importer(logo.recognises, logo.read, ("split",)),
    "mtl-aqa": Importer(mtl_aqa.recognises, mtl_aqa.read, ("split",)),
    "aqa-7": Importer(aqa7.recognises, aqa7.read, ("split",)),
    "finediving": Importer(finediving.recognises, finediving.read),
    "rhythmic-gymnastics": Importer(rhythmic_gymnastics.recognises, rhythmic_gymnastics.read),
    "folder": Importer(Path.is_dir, folder.read),
}


def write_manifest(
    source: Path,
    out: Path,
    format: str | None = None,
    *,
    split: int | None = None,
    fps: float | None = None,
    categories: Sequence[str] = (),
    table: Path | None = None,
    columns: Mapping[str, str] | None = None,
    match: str | None = None,
    split_lists: Mapping[str, str | Path] | None = None,
    annotations: Path | None = None,
    tiers: Sequence[str] = (),
    labels: Sequence[str] = (),
    annotation_fps: float | None = None,
) -> tuple[str, Listing]:
    """List the data set at `source` in `out`. Returns its format, given or recognised, and what was listed."""
    if format is not None and format.lower() not in IMPORTERS:
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(IMPORTERS)}.")
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder that holds the videos.")
    if out.exists():
        raise InputError(
            f"{out} already exists and may hold your labels. Choose another file with --out, or delete it."
        )
    if annotations and not annotations.exists():
        raise InputError(f"--annotations {annotations} does not exist.")
    choice = Choice("+".join(tiers), "+".join(labels), str(annotation_fps or ""))
    wants_annotations = bool(annotations) or choice != Choice()
    is_plain = bool(table or match or split_lists or wants_annotations)
    if (columns and not table) or (is_plain and (format or "folder").lower() != "folder"):
        raise InputError(
            "--column goes with --table, and --table with a plain folder of videos. "
            "So do --match, --split-list and --annotations."
        )
    format = "folder" if is_plain else format
    format = format.lower() if format else next(name for name, each in IMPORTERS.items() if each.recognises(source))
    listing = _read(format, source, Selection(split, fps))
    if match:
        fill_from_paths(listing, source, match)
    if table:
        listing = join_sheet(listing, source, table, columns or {})
    if split_lists:
        fill_splits(listing, source, split_lists)
    if wants_annotations or (format == "folder" and not table):
        pair_annotations(listing, annotations or source, choice, wants_annotations)
    listing.warnings[:0] = listing.found.omissions()
    if categories:
        listing.rows = _of_categories(listing.rows, categories)
    if (bare := [row["id"] for row in listing.rows if not row.get("video")]) and not listing.next_command:
        listing.notes.append(
            f"No video was found for {len(bare):,} rows ({some(bare)}). `pipe import` gives them features."
        )

    rows = [
        {name: _relative(cell, out.parent) if isinstance(cell, Path) else cell for name, cell in row.items()}
        for row in listing.rows
    ]
    videos = {row["video"] for row in rows if "id" not in row}
    if len(set(map(default_id, videos))) < len(videos) == len(rows):  # a.mp4 beside a.avi
        rows = [row | {"id": row["video"]} for row in rows]
    if repeated := [id for id, uses in Counter(row.get("id") for row in rows).items() if id and uses > 1]:
        raise InputError(f"{source} lists some clips twice, perhaps in two splits: {some(repeated)}")
    out.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(rows[0].get("segments"), list):
        _write_segments(rows, out)
    header = list(dict.fromkeys(name for row in rows for name, cell in row.items() if cell is not None))
    try:
        write_table(out, header, ([row.get(name) for name in header] for row in rows))
    except OSError:
        out.unlink(missing_ok=True)  # half a manifest would pass for a whole one
        raise
    return format, listing


def _read(format: str, source: Path, selection: Selection) -> Listing:
    for name, value in vars(selection).items():
        if value is not None and name not in IMPORTERS[format].options:
            raise InputError(f"--{name} does not apply to the {format} layout.")
    try:
        listing = IMPORTERS[format].read(source, selection)
    except (KeyError, ValueError, TypeError, AttributeError) as error:  # pickles and .mat files can hold any shape
        reason = f"{type(error).__name__}: {error}"
        raise InputError(f"The files in {source} are not in the {format} layout ({reason}). Check --format.") from error
    if not listing.rows:
        problem = f"{source} holds no usable clips in the {format} layout. Check the folder and --format."
        raise InputError("\n".join([problem, *listing.omissions()]))
    return listing


def _of_categories(rows: list[dict[str, Any]], wanted: Sequence[str]) -> list[dict[str, Any]]:
    """Each of `wanted` is a category or a group, in any case, perhaps with `*`."""

    def matches(row: dict[str, Any], pattern: str) -> bool:
        return any(fnmatchcase(row[name].lower(), pattern.lower()) for name in ("category", "group") if name in row)

    for pattern in wanted:
        if not any(matches(row, pattern) for row in rows):
            known = sorted({row["category"] for row in rows if "category" in row})
            raise InputError(f"No row has the category or group {pattern!r}. Categories: {', '.join(known) or 'none'}.")
    return [row for row in rows if any(matches(row, pattern) for pattern in wanted)]


def _write_segments(rows: list[dict[str, Any]], out: Path) -> None:
    """Into a new folder beside the manifest, since an older one may have been edited."""
    numbered = (f"{out.stem}_segments-{number}" for number in itertools.count(2))
    names = itertools.chain([f"{out.stem}_segments"], numbered)
    folder = next(out.with_name(name) for name in names if not out.with_name(name).exists())
    folder.mkdir()
    for number, row in enumerate(rows, 1):
        path = folder / (f"{number}_" + re.sub(r"[^\w-]", "_", row["id"])[:100] + ".csv")
        write_table(path, segments.COLUMNS, row["segments"])
        row["segments"] = f"{folder.name}/{path.name}"


def _relative(video: Path, folder: Path) -> str:
    on_same_drive = video.absolute().drive == folder.absolute().drive  # on Windows, no relative path joins two
    path = Path(os.path.relpath(video, folder) if on_same_drive else video.absolute()).as_posix()
    if path != path.strip() or "\\" in path or path != path.encode(errors="replace").decode():
        raise InputError(f"Rename {path!r}: a manifest cannot hold its backslash, outer space or non-UTF-8 bytes.")
    return path
