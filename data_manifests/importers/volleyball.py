"""The Volleyball data set (Ibrahim et al., 2016), with its official split."""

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
from data_manifests.importers.frames import numbered_frames, part_of_folder, places_of

VIDEOS = {
    "train": {1, 3, 6, 7, 10, 13, 15, 16, 18, 22, 23, 31, 32, 36, 38, 39, 40, 41, 42, 48, 50, 52, 53, 54},
    "val": {0, 2, 8, 12, 17, 19, 24, 26, 27, 28, 30, 33, 46, 49, 51},
    "test": {4, 5, 9, 11, 14, 20, 21, 25, 29, 34, 35, 37, 43, 44, 45, 47},
}
SPLITS = {str(video): split for split, videos in VIDEOS.items() for video in videos}
RELEASED_LABELS = ("r_set", "r_spike", "r-pass", "r_winpoint", "l_set", "l-spike", "l-pass", "l_winpoint")
LABELS = {label.replace("-", "_"): label for label in RELEASED_LABELS}  # copies differ in hyphens and underscores
OFFSETS = range(-5, 5)  # the frames around the labelled one that the papers use
FPS = 25


def recognises(root: Path) -> bool:
    return _parse(first_fields(root)) is not None


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing(notes=["Each row is the ten frames from 5 before the labelled frame to 4 after it."])
    short = []
    for path in annotation_files(root):
        video = path.parent.name
        labels = dict[int, str]()
        for number, fields in annotation_lines(path):
            if not (parsed := _parse(fields)):
                raise bad_line(path, number, f"a frame's file name and one of {', '.join(RELEASED_LABELS)}")
            if labels.setdefault(*parsed) != parsed[1]:
                raise InputError(f"{path}, line {number}: {fields[0]} already has another label. Remove one line.")
        for clip, label in sorted(labels.items()):
            folder = path.parent / str(clip)
            id = f"{video}/{clip}"
            places = places_of(numbered_frames(folder), range(clip + OFFSETS.start, clip + OFFSETS.stop))
            if video not in SPLITS:
                listing.leave_out("of videos that the official split does not have", id)
            elif places:
                merged = re.sub(r"[-_](set|pass)", "_set-pass", label)
                cells = {"label": label, "merged": merged, "split": SPLITS[video], "group": video}
                listing.rows.append({"video": folder, "id": id, **cells, **part_of_folder(places, FPS)})
                if len(places) < len(OFFSETS):
                    short.append(id)
            else:
                listing.leave_out("without frames", id)
    if short:
        listing.notes.append(f"Kept, but with some of those frames missing ({len(short):,}): {some(short)}")
    return listing


def _parse(fields: list[str]) -> tuple[int, str] | None:
    clip = re.fullmatch(r"(\d+)\.jpg", fields[0].lower()) if len(fields) > 1 else None
    label = LABELS.get(fields[1].lower().replace("-", "_")) if clip else None
    return (int(clip[1]), label) if clip and label else None
