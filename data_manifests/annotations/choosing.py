"""From all that a file holds to one video's segments, by the choices in its manifest row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from data_manifests.annotations.base import Annotation, Coding, best_matches, describe_overlap, without_overlaps
from data_manifests.annotations.formats import read_codings
from data_manifests.annotations.playlists import on_own_clock
from data_manifests.errors import InputError, count, refuse_problems
from data_manifests.manifest import Manifest, Row
from data_manifests.numbers import parse_number
from data_manifests.segments import MAX_SEGMENTS, Segment
from data_manifests.table import plain_spelling

CHOICES = {"segments_tiers": "--tier", "segments_labels": "--label", "segments_fps": "--annotation-fps"}  # by column
MOST_NAMED = 30


@dataclass(frozen=True)
class Choice:
    tiers: str = ""  # joined by +; also observations
    labels: str = ""
    fps: str = ""

    @classmethod
    def of(cls, row: Row) -> "Choice":
        cells = {plain_spelling(name): cell for name, cell in row.other.items()}
        return cls(*(cells.get(column, "") for column in CHOICES))


def segments_of(manifest: Manifest, row: Row) -> list[Segment]:
    """Of the row's whole video."""
    video = manifest.video_path(row) if row.video else Path(row.id)
    return read_segments(manifest.file(str(row.segments)), video, Choice.of(row))


def read_segments(path: Path, video: Path | None = None, choice: Choice | None = None) -> list[Segment]:
    """In order of time, and never overlapping. A point in time ends where it starts."""
    if not path.is_file():
        raise InputError(f"The segments file {path} does not exist (paths are relative to the manifest's folder).")
    choice = choice or Choice()
    everything = read_codings(path)
    coding = _one_pass(path, _of_video(path, everything, video), choice)
    annotations = on_own_clock(path, coding, video)
    if choice.tiers:
        annotations = _of_tiers(path, annotations, everything, choice)
    if choice.labels:
        labels = names_in(choice.labels)
        annotations = [each for each in annotations if plain_spelling(each.label) in labels]
    if coding.is_in_frames:
        rate = _rate(path, choice)
        annotations = [each._replace(start=each.start / rate, end=each.end / rate) for each in annotations]
    segments = _joined(path, _checked(path, annotations))
    if len(segments) > MAX_SEGMENTS:
        raise InputError(f"{path} has more than {MAX_SEGMENTS:,} rows for one video, which is the limit. Split it.")
    return segments


def names_in(cell: str) -> set[str]:
    """Names are joined by +, and a name may have one of its own."""
    parts = cell.split("+")
    return {plain_spelling("+".join(parts[first:stop])) for stop in range(len(parts) + 1) for first in range(stop)}


def _of_video(path: Path, codings: Sequence[Coding], video: Path | None) -> list[Coding]:
    """A file of one video is taken at the manifest's word, since videos get renamed."""
    names = list(dict.fromkeys(each.video or "" for each in codings))
    found = names if len(names) == 1 else best_matches(video.absolute().as_posix(), names) if video else []
    if len(found) == 1:
        return [each for each in codings if (each.video or "") == found[0]]
    if all(replace(each, video=None) == replace(codings[0], video=None) for each in codings):  # views of one scene
        return list(codings[:1])
    problem = "several of them could be" if found else "none of them is"
    raise InputError(
        f"{path} is about {_listed(found or names)}, and {problem} {video}. Give the video its name there."
    )


def _one_pass(path: Path, codings: Sequence[Coding], choice: Choice) -> Coding:
    if not codings:
        raise InputError(f"{path} holds no events.")
    named = [each for each in codings if each.name and plain_spelling(each.name) in names_in(choice.tiers)]
    if not named and len({each.name for each in codings}) > 1:
        raise InputError(
            f"{path} has {codings[0].video or 'its video'} coded more than once: "
            f"{_listed([each.name for each in codings])}. Choose {_how('segments_tiers')}."
        )
    chosen = named or codings
    return replace(chosen[0], annotations=[each for coding in chosen for each in coding.annotations])


def _of_tiers(
    path: Path, annotations: list[Annotation], everything: Sequence[Coding], choice: Choice
) -> list[Annotation]:
    wanted = names_in(choice.tiers)
    tiers = [tier for coding in everything for tier in coding.tiers]
    if wanted.intersection(map(plain_spelling, tiers)):
        return [each for each in annotations if wanted.intersection(map(plain_spelling, each.tiers))]
    if any(plain_spelling(coding.name) in wanted for coding in everything):
        return annotations
    raise InputError(f"{path} has no tier or subject {choice.tiers!r}. It has {_listed(tiers) or 'none'}.")


def _rate(path: Path, choice: Choice) -> float:
    if not choice.fps:
        raise InputError(
            f"{path} counts frames, and does not give their rate. That is the frameRate in the Label Studio project's "
            f"settings, 24 unless it was changed. Give it {_how('segments_fps')}."
        )
    try:
        if (rate := parse_number(choice.fps)) > 0:
            return rate
    except ValueError:
        pass
    raise InputError(f"segments_fps {choice.fps!r} must be a number above zero, such as 25.")


def _checked(path: Path, annotations: Sequence[Annotation]) -> list[Annotation]:
    """An event may have been given a lead that starts before the video does."""
    problems = []
    for each in annotations:
        if not math.isfinite(each.start + each.end):
            problems.append(f"{each.described()} has no time; align it, or choose another tier")
        elif each.end < each.start:
            problems.append(f"{each.described()} ends at {each.end:g} s, before its start at {each.start:g} s")
    refuse_problems(path, problems)
    inside = [each for each in annotations if each.end > 0 or each.start == 0]
    return [each._replace(start=round(max(each.start, 0.0), 6), end=round(each.end, 6)) for each in inside]


def _joined(path: Path, annotations: Sequence[Annotation]) -> list[Segment]:
    """Overlaps of one label become one segment. Those of two labels leave a choice to be made."""
    kept, clashes = without_overlaps(annotations)
    if clashes:
        raise _clash(path, clashes, annotations)
    return [Segment(each.start, each.end, each.label) for each in kept]


def _clash(
    path: Path, clashes: Sequence[tuple[Annotation, Annotation]], everything: Sequence[Annotation]
) -> InputError:
    lines = [f"{path} has {count(len(clashes), 'overlap')}, but a moment can have only one label:"]
    lines += [f"  {describe_overlap(*pair)}" for pair in clashes[:3]]
    tiers = list(dict.fromkeys(tier for each in everything for tier in each.tiers))
    if len(tiers) > 1:
        lines.append(f"Choose among the tiers {_listed(tiers)}, {_how('segments_tiers')}.")
    labels = [each.label for pair in clashes for each in pair]
    lines.append(
        f"{'Or choose' if len(tiers) > 1 else 'Choose'} among the labels {_listed(labels)}, {_how('segments_labels')}."
    )
    return InputError("\n".join(lines))


def _how(column: str) -> str:
    return f"in a manifest column `{column}` or with `pipe manifest {CHOICES[column]}`"


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(repr(name[-80:]) for name in distinct[:MOST_NAMED]) + (", ..." if distinct[MOST_NAMED:] else "")
