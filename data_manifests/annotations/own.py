"""Our own CSV of `start,end,label`, and the CSV and JSON that `heads predict` writes."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from data_manifests.annotations.base import Annotation, Coding, NotAnnotations, describe_overlap, without_overlaps
from data_manifests.errors import refuse_problems
from data_manifests.segments import COLUMNS
from data_manifests.table import Table
from data_manifests.totals import without_totals

KEYS = ("start",)
KNOWN_COLUMNS = (*COLUMNS, "video", "tier")


def read(path: Path, table: Table) -> list[Coding]:
    table = without_totals(path, table, ("start",), is_file=lambda _: False)
    if absent := [name for name in COLUMNS if name not in table.columns]:
        raise NotAnnotations(f"{path} has no column named {absent[0]!r}. It needs {', '.join(COLUMNS)}.")
    problems = list(table.problems)
    by_video: dict[str, list[Annotation]] = defaultdict(list)
    for number, cells in table.rows:
        annotations = by_video[cells.get("video", "")]
        if cells.get("video") and not any(map(cells.get, COLUMNS)):  # a video without any
            continue
        times = []
        for name in COLUMNS[:2]:
            try:
                times.append(table.seconds(name, cells.get(name, "")))
            except ValueError as error:
                problems.append(f"row {number}: {name} {cells.get(name, '')!r} {error}")
        if not cells.get("label"):
            problems.append(f"row {number} has no label; fill it in, or delete the row")
        elif len(times) == 2 and times[1] < times[0]:
            problems.append(f"row {number}: the end, {times[1]:g} s, must come after the start, {times[0]:g} s")
        elif len(times) == 2:
            tiers = (cells["tier"],) if cells.get("tier") else ()
            annotations.append(Annotation(times[0], times[1], cells["label"], tiers, number))
    if "" in by_video and len(by_video) == 2:  # rows that were added by hand
        added = by_video.pop("")
        next(iter(by_video.values())).extend(added)
    elif "" in by_video and len(by_video) > 2:
        problems += [f"row {each.row} names no video, though others do" for each in by_video[""]]
    if problems:  # then all is said at once
        problems += [describe_overlap(*pair) for own in by_video.values() for pair in without_overlaps(own)[1]]
    refuse_problems(path, problems)
    return [Coding(video or None, annotations) for video, annotations in by_video.items()] or [Coding(None)]


def coding_of_answer(answer: dict[str, Any]) -> Coding:
    annotations = [
        Annotation(float(each["start"]), float(each["end"]), str(each["label"])) for each in answer["segments"]
    ]
    return Coding(answer["video"], annotations)
