"""The NBA data set (Yan et al., 2020), with its official split."""

import re
from pathlib import Path

from data_manifests.errors import InputError, some
from data_manifests.importers.base import (
    Listing,
    Selection,
    annotation_files,
    annotation_lines,
    bad_line,
    first_fields,
)
from data_manifests.importers.frames import numbered_frames

LABEL = re.compile(r"(2p|2p-layup|3p)-(succ\.|fail\.-(off|def)\.)")
FRAMES = 72
FPS = 12


def recognises(root: Path) -> bool:
    return _is_annotation(first_fields(root))


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing()
    files = annotation_files(root)
    short = []
    splits = _splits(files[0].parent.parent) if files else {}
    for path in files:
        game = path.parent.name
        for number, fields in annotation_lines(path):
            if not _is_annotation(fields):
                raise bad_line(path, number, "a clip's number and a label such as 2p-succ.")
            folder = path.parent / fields[0]
            id = f"{game}/{fields[0]}"
            if game not in splits:
                listing.leave_out("of games that are in neither list of ids", id)
            elif frames := numbered_frames(folder):
                cells = {"label": fields[1].lower(), "split": splits[game], "group": game, "fps": FPS}
                listing.rows.append({"video": folder, "id": id, **cells})
                if len(frames) < FRAMES:
                    short.append(id)
            else:
                listing.leave_out("without frames", id)
    if short:
        listing.notes.append(f"Kept, but with fewer than {FRAMES} frames ({len(short):,}): {some(short)}")
    if absent := sorted(set(splits) - {path.parent.name for path in files}):
        listing.notes.append(f"Listed games without an annotations.txt ({len(absent):,}): {some(absent)}")
    return listing


def _is_annotation(fields: list[str]) -> bool:
    return len(fields) == 2 and fields[0].isdecimal() and bool(LABEL.fullmatch(fields[1].lower()))


def _splits(videos: Path) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split in ("train", "test"):
        path = videos.absolute().parent / f"{split}_video_ids"
        if not path.is_file():
            raise InputError(f"{path} is missing. It comes with the data set, and lists the {split} games.")
        text = " ".join(field for _, fields in annotation_lines(path) for field in fields)
        for game in re.findall(r"\w+", text):
            if splits.setdefault(game, split) != split:
                raise InputError(f"{path} lists the game {game}, which is also a training game. Remove it from one.")
    return splits
