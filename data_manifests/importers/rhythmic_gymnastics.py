"""Rhythmic Gymnastics (Zeng et al., 2020): four apparatus, with difficulty, execution and total scores."""

import re
from pathlib import Path

from data_manifests.importers.base import (
    Listing,
    Selection,
    annotation_lines,
    bad_line,
    find_file,
    require_file,
    videos_by_stem,
)
from data_manifests.table import parse_number

SCORES = ("difficulty", "execution", "score", "penalty")


def recognises(root: Path) -> bool:
    path = find_file(root, "train.txt")
    return path is not None and any("Execution_Score" in fields for _, fields in annotation_lines(path))


def read(root: Path, selection: Selection) -> Listing:
    listing = Listing(notes=["`score` is the total. The paper trains a model for each apparatus: see --category."])
    videos = videos_by_stem(root)
    for split in ("train", "test"):
        path = require_file(root, f"{split}.txt")
        for number, (name, *fields) in annotation_lines(path):
            if name.lower() == "video_name":
                continue
            try:
                scores = dict(zip(SCORES, [parse_number(field, " ") for field in fields[:4]], strict=True))
            except ValueError:
                raise bad_line(path, number, "a name, then difficulty, execution, total and penalty") from None
            cells = {"id": name, "score": scores["score"], "split": split, "category": re.sub(r"_\d+$", "", name)}
            listing.rows.append({"video": videos.get(name), **cells, **scores})
    return listing
