"""The command that finds moments without a trained run."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache import DEFAULT_CACHE
from cache.files import write_bytes
from data_manifests import DEFAULT_MANIFEST
from data_manifests.table import as_csv
from pipeline.cli.app import app
from pipeline.events.files import check_out, is_event_file, write_event_files
from pipeline.terminal.commands import (
    CacheOption,
    CutOption,
    DeviceOption,
    EventsOutOption,
    JsonOption,
    ManifestOption,
    PadOption,
    RecordOption,
    exit_on_failures,
    open_view,
    print_table,
    reporting,
)

if TYPE_CHECKING:
    from pipeline.search import Results

log = logging.getLogger("groupact")
TO_LOOK_AT, FOR_A_PROGRAM = 20, 200  # results
COLUMNS = ("id", "video", "start", "end", "similarity", "label")


@app.command("search")
@reporting
def search_command(
    text: Annotated[str | None, typer.Argument(help="What to look for, in English.")] = None,
    like: Annotated[str | None, typer.Option(metavar="ID[@TIME]", help="Look for more of this instead.")] = None,
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help="The features to search.")] = None,
    extract: Annotated[bool, typer.Option("--extract", help="Extract missing features first.")] = False,
    top: Annotated[
        int | None, typer.Option(min=1, help="How many results. [default: 20; with --json alone, 200]")
    ] = None,
    as_json: JsonOption = False,
    out: EventsOutOption = None,
    cut: CutOption = None,
    pad: PadOption = 1.0,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw three frames of each result.")] = None,
    device: DeviceOption = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Find the moments that are most like some words, or like another moment."""
    if out:
        check_out(out)
    view = open_view(manifest, cache, record)
    from pipeline.search import search

    if cut:
        from pipeline.events.clips import check_cut, cut_clips

        check_cut(cut, pad, view.manifest)
    if sheet:
        from pipeline.search.sheet import check_sheet, draw_sheet

        check_sheet(sheet)
    top = top or (FOR_A_PROGRAM if as_json and not (cut or out) else TO_LOOK_AT)
    results = search(view, text, like=like, backbone=backbone, top=top, extract=extract, device=device)

    _print(results, as_json)
    if out and is_event_file(out):
        write_event_files(out, view.manifest, [each.row for each in results.moments], results.events())
    elif out:
        write_bytes(out, (_as_json(results) if out.suffix.lower() == ".json" else _as_csv(results)).encode())
        log.info(f"Wrote {out}")
    if sheet:
        draw_sheet(sheet, view, results)
        log.info(f"Wrote {sheet}")
    uncut = cut_clips(cut, view, results.events(), pad, are_ranked=True) if cut else {}
    exit_on_failures(view.manifest, results.failures | uncut)


def _print(results: "Results", as_json: bool) -> None:
    if as_json:
        print(_as_json(results), end="")
        return
    lines = [
        [each.row.id, f"{each.start:.1f}", f"{each.end:.1f}", f"{each.similarity:.3f}"] for each in results.moments
    ]
    print_table([["id", "start", "end", "similarity"], *lines])
    log.info("These are the nearest moments, whether or not any shows what you asked for.")


def _as_json(results: "Results") -> str:
    return json.dumps(results.records(), indent=2) + "\n"


def _as_csv(results: "Results") -> str:
    return as_csv([COLUMNS, *([record[name] for name in COLUMNS] for record in results.records())])
