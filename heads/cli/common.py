"""What several commands share: their app, some options, and how results are written."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from cache.files import write_bytes
from data_manifests import InputError
from data_manifests.errors import refuse_overwriting
from pipeline.terminal.commands import (
    new_app,
    print_table,
)

log = logging.getLogger("groupact")
app = new_app("Train small models on cached features, and report honestly how good they are.")

ExtractOption = Annotated[bool, typer.Option("--extract", help="Extract missing features first.")]
RunArgument = Annotated[Path, typer.Argument(help="A finished run's folder.")]
RunManifestOption = Annotated[Path | None, typer.Option("--manifest", help="[default: the run's own]")]
RunCacheOption = Annotated[
    Path | None, typer.Option("--cache", envvar="GROUPACT_CACHE", help="[default: the run's own]")
]
WeightsOption = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A backbone's weights, if they have moved. May be repeated.")
]
OutOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write to a new file, in the format of its name.")]
TimelineOption = Annotated[bool, typer.Option("--timeline", help="Slide a label head over the video.")]
WindowOption = Annotated[float | None, typer.Option(help="Its seconds. [default: as a training clip]")]
HopOption = Annotated[float | None, typer.Option(help="Seconds between its windows. [default: half of one]")]
BackgroundOption = Annotated[
    list[str] | None, typer.Option(metavar="LABEL", help="In a timeline, this label is no event. May be repeated.")
]
ThresholdOption = Annotated[
    float | None, typer.Option(metavar="P", help="The probability that an event needs. [default: the run's own]")
]


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    latex = "latex"
    json = "json"


FORMAT_OF_SUFFIX = {".md": Format.markdown, ".csv": Format.csv, ".tex": Format.latex, ".json": Format.json}


def format_for(asked: Format | None, out: Path | None, for_files: tuple[Format, ...]) -> Format:
    if not out:
        return asked or Format.table
    refuse_overwriting(out)
    if (format := asked or FORMAT_OF_SUFFIX.get(out.suffix.lower())) not in for_files:
        suffixes = [suffix for suffix, each in FORMAT_OF_SUFFIX.items() if each in for_files]
        raise InputError(f"--out {out} must end in {' or '.join(suffixes)}.")
    return Format(str(format))


def emit(text: str, out: Path | None) -> None:
    if not out:
        print(text, end="")
        return
    write_bytes(out, text.encode())
    log.info(f"Wrote {out}")


def print_tables(tables: list[list[list[str]]], sentences: list[str]) -> None:
    for table in tables:
        print_table(table)
        print()
    print("\n".join(sentences))


def print_answers(answers: list[dict[str, Any]]) -> None:
    from heads.prediction import tables  # which imports torch

    print_table(tables.readable(answers))
    for line in tables.findings(answers):
        print(line)
