"""The layout of MS-TCN (Abu Farha and Gall, 2019): features, a label for each of their rows, and numbered folds."""

import re
import shlex
from pathlib import Path

import numpy as np

from data_manifests.errors import InputError, refuse_problems
from data_manifests.importers.base import Listing, Selection, annotation_lines
from data_manifests.manifest import DEFAULT_FOLDER_FPS
from data_manifests.segments import from_frame_labels


def recognises(root: Path) -> bool:
    return (root / "groundTruth").is_dir() and (root / "splits").is_dir()


def read(root: Path, selection: Selection) -> Listing:
    fold = _fold(root, selection.split)
    fps = selection.fps or DEFAULT_FOLDER_FPS
    listing = Listing(notes=[f"This is fold {fold}. Times are at {fps:g} rows a second; --fps gives another rate."])
    problems = []
    for split in ("train", "test"):
        for _, fields in annotation_lines(root / "splits" / f"{split}.split{fold}.bundle"):
            name = Path(" ".join(fields)).name.removesuffix(".txt")
            labels = [" ".join(words) for _, words in annotation_lines(root / "groundTruth" / f"{name}.txt")]
            listing.rows.append({"id": name, "segments": from_frame_labels(labels, fps), "split": split})
            if (rows := _feature_rows(root / "features" / f"{name}.npy")) and abs(rows - len(labels)) > 1:
                problems.append(
                    f"{name} has {len(labels):,} labels but {rows:,} rows of features; the lengths must agree"
                )
    refuse_problems(root, problems)
    listing.next_command = shlex.join(
        ["pipe", "import", "features", str(root / "features"), "--channels-first", "--fps", f"{fps:.10g}"]
    )
    return listing


def _fold(root: Path, asked: int | None) -> int:
    names = (re.fullmatch(r"train\.split(\d+)\.bundle", path.name) for path in root.glob("splits/*"))
    folds = sorted(int(match[1]) for match in names if match)
    if not folds or (asked is not None and asked not in folds):
        held = f"Its folds: {', '.join(map(str, folds)) or 'none'}."
        raise InputError(f"{root / 'splits'} has no train.split{'K' if asked is None else asked}.bundle. {held}")
    return folds[0] if asked is None else asked


def _feature_rows(path: Path) -> int | None:
    return np.load(path, mmap_mode="r").shape[-1] if path.is_file() else None
