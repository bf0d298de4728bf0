"""What an annotation file holds, whichever tool wrote it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from data_manifests.errors import InputError
from data_manifests.manifest import default_id
from data_manifests.numbers import parse_number, parse_seconds
from data_manifests.segments import ROUNDING_SECONDS
from data_manifests.table import plain_spelling

MAX_ANNOTATIONS = 200_000  # in one file


class NotAnnotations(InputError):
    """The file is of none of the known kinds."""


class Annotation(NamedTuple):
    start: float  # seconds; NaN if the file gives it no time
    end: float  # the same as the start for a point in time
    label: str
    tiers: tuple[str, ...] = ()  # ELAN's tier, BORIS's subject, or the texts of Sportscode's labels
    row: int | None = None  # of a table, as a spreadsheet shows it

    def described(self) -> str:
        return repr(self.label[:60]) + (f" of {self.tiers[0]!r}" if self.tiers else "")


@dataclass(frozen=True)
class Playlist:
    """Videos that were coded on one clock, one after another, and whose lengths the file does not give."""

    videos: list[str]
    seconds: float | None  # of them all


@dataclass(frozen=True)
class Coding:
    """One pass over one video."""

    video: str | None  # as the file names it
    annotations: list[Annotation] = field(default_factory=list)
    name: str = ""  # a BORIS observation, or a Label Studio annotation
    empty_tiers: tuple[str, ...] = ()
    is_in_frames: bool = False  # its times count frames, since the file gives no rate
    playlist: Playlist | None = None  # whose clock its times are on

    @property
    def tiers(self) -> list[str]:
        return list(dict.fromkeys([*(tier for each in self.annotations for tier in each.tiers), *self.empty_tiers]))


def tool_seconds(text: str) -> float:
    """No tool marks thousands, so a lone comma or point is the decimal mark, even before three digits."""
    mark = "," if "," in text and "." not in text else "."
    return parse_number(text, mark) if text.startswith("-") else parse_seconds(text, mark)


def without_overlaps(annotations: Sequence[Annotation]) -> tuple[list[Annotation], list[tuple[Annotation, Annotation]]]:
    """In order, with the overlaps of one label joined; and the pairs of different labels that overlap."""
    kept: list[Annotation] = []
    clashes = []
    for each in sorted(annotations, key=lambda each: (each.start, each.end)):
        if not kept or (each.start >= kept[-1].end - ROUNDING_SECONDS and each[:2] != kept[-1][:2]):
            kept.append(each)
        elif plain_spelling(each.label) == plain_spelling(kept[-1].label):
            kept[-1] = kept[-1]._replace(end=max(kept[-1].end, each.end))
        else:
            clashes.append((kept[-1], each))
            kept[-1] = max(kept[-1], each, key=lambda each: each.end)
    return kept, clashes


def describe_overlap(first: Annotation, later: Annotation) -> str:
    which = f"rows {first.row} and {later.row}" if first.row else "two annotations"
    span = f"from {later.start:g} to {min(first.end, later.end):g} s"
    return f"{which} overlap {span} ({first.described()} and {later.described()})"


def best_matches(video: str, names: Sequence[str]) -> list[str]:
    """The names that share the longest ending with this path. Tools move videos, convert them and respell them."""
    own = _parts(video)
    lengths = [_common_length(own, _parts(name)) for name in names]
    longest = max(lengths, default=0)
    found = [name for name, length in zip(names, lengths, strict=True) if length == longest > 0]
    exact = [name for name in found if file_name(name) == file_name(video)]
    return list(dict.fromkeys(exact or found))


def file_name(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).name


def loose_name(path: str) -> str:
    return _parts(path)[0]


def _parts(path: str) -> list[str]:
    """From the file's name back."""
    parts = plain_spelling(default_id(path.replace("\\", "/"))).split("/")
    return [re.sub(r"[^\w.-]", "", part.replace(" ", "_")) or part for part in reversed(parts)]


def _common_length(a: Sequence[str], b: Sequence[str]) -> int:
    differing = (place for place, (ours, theirs) in enumerate(zip(a, b, strict=False)) if ours != theirs)
    return next(differing, min(len(a), len(b)))
