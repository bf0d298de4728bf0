"""BORIS's exports: aggregated, with a line for each event, or tabular, with one for each start and each stop."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from data_manifests.annotations.base import Annotation, Coding, Playlist, file_name, tool_seconds
from data_manifests.errors import refuse_problems
from data_manifests.table import Table, plain_spelling
from data_manifests.totals import without_totals

KEYS = ("behavior",)
MEDIA_COLUMNS = ("media file name", "media file path", "media file")  # by version
COLUMNS = (
    *("observation id", "source", "time offset (s)", "media duration (s)", "total length", *MEDIA_COLUMNS),
    *("subject", "behavior", "behavior type", "status", "time", "start (s)", "stop (s)"),
)
PLAYER = re.compile(r"player #\d+:\s*", re.IGNORECASE)

Cells = dict[str, str]
Event = tuple[Cells, Annotation]  # with the line on which it starts


def read(path: Path, table: Table) -> list[Coding]:
    preamble = {plain_spelling(line[0]): line[1] for line in table.preamble if len(line) > 1}
    table = without_totals(path, table, (table.columns[0], "behavior"), is_file=lambda _: False)
    observations = defaultdict(list)
    for number, cells in table.rows:
        observations[cells.get("observation id", preamble.get("observation id", ""))].append((number, cells))
    problems = list(table.problems)
    codings = []
    for name, rows in observations.items():
        own = replace(table, rows=rows)
        events = _aggregated(own, problems) if "start (s)" in table.columns else _paired(own, problems)
        offset = rows[0][1].get("time offset (s)") or preamble.get("time offset (s)") or "0"
        codings += _by_video(name, events, table, tool_seconds(offset))
    refuse_problems(path, problems)
    return codings


def _aggregated(table: Table, problems: list[str]) -> list[Event]:
    events = []
    for number, cells in table.rows:
        is_point = cells.get("behavior type", "").upper() == "POINT"
        start = _seconds(number, cells, "start (s)", problems)
        end = start if is_point else _seconds(number, cells, "stop (s)", problems)
        events.append((cells, _annotation(start, end, number, cells, problems)))
    return events


def _paired(table: Table, problems: list[str]) -> list[Event]:
    events = []
    started: dict[tuple, list[Event]] = defaultdict(list)
    for number, cells in table.rows:
        seconds = _seconds(number, cells, "time", problems)
        point = _annotation(seconds, seconds, number, cells, problems)
        waiting = started[plain_spelling(point.label), *map(plain_spelling, point.tiers)]
        status = (cells.get("status") or cells.get("behavior type", "")).upper()
        if status == "POINT":
            events.append((cells, point))
        elif status == "START":
            waiting.append((cells, point))
        elif status == "STOP" and waiting:
            first_cells, first = waiting.pop(0)
            events.append((first_cells, first._replace(end=seconds)))
        else:
            problems.append(f"row {number}: {status!r} is neither a START, a POINT, nor a STOP after its START")
    for _, first in itertools.chain(*started.values()):
        problems.append(f"row {first.row}: {first.label!r} starts and never stops; mend unpaired events in BORIS")
    return events


def _annotation(start: float, end: float, number: int, cells: Cells, problems: list[str]) -> Annotation:
    if not cells.get("behavior"):
        problems.append(f"row {number} has no behavior")
    return Annotation(start, end, cells.get("behavior", ""), (cells.get("subject") or "No focal subject",), number)


def _seconds(number: int, cells: Cells, column: str, problems: list[str]) -> float:
    try:
        return tool_seconds(cells.get(column, ""))
    except ValueError as error:
        problems.append(f"row {number}: {column} {cells.get(column, '')!r} {error}")
        return 0.0


def _by_video(name: str, events: list[Event], table: Table, offset: float) -> list[Coding]:
    """An observation's clock runs on through its videos, and starts at its offset."""
    if not events:
        return []
    first = events[0][0]
    column = next((column for column in MEDIA_COLUMNS if column in table.columns), "")
    on_one_clock = [each._replace(start=each.start - offset, end=each.end - offset) for _, each in events]
    if stated := _stated_lengths(first):
        edges = itertools.pairwise(itertools.accumulate(stated.values(), initial=0.0))
        return [Coding(video, within(on_one_clock, *span), name) for video, span in zip(stated, edges, strict=True)]

    in_order = sorted(events, key=lambda event: event[1].start)
    videos = list(dict.fromkeys(cells.get(column, "") for cells, _ in in_order))
    if len(videos) == 1:
        return [Coding(videos[0] or None, on_one_clock, name)]
    total = tool_seconds(first["total length"]) if first.get("total length") else None
    playlist = Playlist(list(map(file_name, videos)), total)
    return [Coding(video, on_one_clock, name, playlist=playlist) for video in videos]


def _stated_lengths(cells: Cells) -> dict[str, float]:
    """Of the first player's videos, where it has several. Only newer versions give them."""
    videos = PLAYER.sub("", cells.get("source", "").partition("|")[0]).split(";")
    lengths = cells.get("media duration (s)", "").partition("|")[0].split(";")
    if len(videos) != len(lengths) or len(videos) == 1:
        return {}
    return {video.strip(): float(length) for video, length in zip(videos, lengths, strict=True)}


def within(annotations: list[Annotation], start: float, end: float) -> list[Annotation]:
    """Their parts in this stretch, on a clock that starts with it."""
    return [
        each._replace(start=max(each.start, start) - start, end=min(each.end, end) - start)
        for each in annotations
        if each.start < end and (each.end > start or each.start == start)
    ]
