"""The commands that bring a data set in."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from cache import DEFAULT_CACHE, with_paths
from data_manifests import DEFAULT_MANIFEST
from data_manifests.errors import count
from data_manifests.importers import IMPORTERS, write_manifest
from data_manifests.options import parse_assignments
from pipeline.cli.app import app
from pipeline.terminal.commands import (
    CacheOption,
    ManifestOption,
    exit_on_failures,
    open_view,
    reporting,
)

log = logging.getLogger("groupact")


@app.command("manifest")
@reporting
def manifest_command(
    source: Annotated[Path, typer.Argument(help="A known data set, or a folder whose sub-folders become labels.")],
    format: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(IMPORTERS)}. [default: recognised from the folder]")
    ] = None,
    split: Annotated[int | None, typer.Option(min=0, help="Which fold, where there are several.")] = None,
    fps: Annotated[float | None, typer.Option(min=0.001, max=1000, help="For mstcn: rows a second.")] = None,
    category: Annotated[
        list[str] | None, typer.Option(help="Keep only this category or group; * is a wildcard. May be repeated.")
    ] = None,
    table: Annotated[Path | None, typer.Option(help="Your own CSV or .xlsx, to join to the folder's videos.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="OURS=YOURS", help="Its header for a column, such as video=File.")
    ] = None,
    match: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Fill columns from its named groups in each video's path.")
    ] = None,
    split_list: Annotated[
        list[str] | None, typer.Option(metavar="SPLIT=FILE", help="A list of that split's videos. May be repeated.")
    ] = None,
    annotations: Annotated[
        Path | None,
        typer.Option(help="A file or folder from ELAN, BORIS, Sportscode or Label Studio. [default: SOURCE]"),
    ] = None,
    tier: Annotated[
        list[str] | None, typer.Option(help="Keep only this tier, subject or observation. May be repeated.")
    ] = None,
    label: Annotated[list[str] | None, typer.Option(help="Keep only annotations so labelled. May be repeated.")] = None,
    annotation_fps: Annotated[
        float | None, typer.Option(min=0.001, max=1000, help="The frame rate of the Label Studio project.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The file to write. [default: --manifest]")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
) -> None:
    """Write a manifest for a folder of videos or a known data set."""
    categories = [name.strip() for each in category or [] for name in each.split(",")]
    columns = parse_assignments(column or [], "--column")
    format, listing = write_manifest(
        source,
        out or manifest,
        format,
        split=split,
        fps=fps,
        categories=categories,
        table=table,
        columns=columns,
        match=match,
        split_lists=parse_assignments(split_list or [], "--split-list", "SPLIT=FILE"),
        annotations=annotations,
        tiers=tier or [],
        labels=label or [],
        annotation_fps=annotation_fps,
    )
    print(f"Wrote {out or manifest} with {count(len(listing.rows), 'video')}, read in the {format} layout.")
    for line in [*listing.omissions(), *listing.warnings]:
        log.warning(line)
    for line in listing.notes:
        log.info(line)
    if listing.next_command:
        print(f"Next:\n  {with_paths(listing.next_command, out or manifest, cache)}")


@app.command("import")
@reporting
def import_command(
    name: Annotated[str, typer.Argument(help="What to call these features.")],
    path: Annotated[Path, typer.Argument(help="A folder of <id>.npy, or one .npz, .h5, .pt or .pkl keyed by id.")],
    channels_first: Annotated[bool, typer.Option("--channels-first", help="The arrays are (width, rows).")] = False,
    fps: Annotated[float | None, typer.Option(help="Rows a second.")] = None,
    spread: Annotated[bool, typer.Option("--spread", help="The rows are spread evenly over each video.")] = False,
    boxes: Annotated[str | None, typer.Option(help="For (rows, actors, width) arrays: NAME of their boxes.")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
) -> None:
    """Store features that were made elsewhere. Joins and segments need --fps or --spread."""
    from pipeline.importing import import_features

    view = open_view(manifest, cache, None)
    done = import_features(view, name, path, channels_first=channels_first, fps=fps, spread=spread, boxes=boxes)
    rows = sorted(shape[0] for shape in done.shapes.values())
    lengths = count(rows[-1], "row")
    if rows[0] < rows[-1]:
        lengths = f"{rows[0]:,} to {lengths}"
    width = " x ".join(map(str, next(iter(done.shapes.values()))[1:]))
    print(f"{done.features.handle}: {len(rows):,} imported, each {lengths} of {width}")
    if done.kept:
        log.warning(f"{path} lacks {count(done.kept, 'row')} of the manifest; their earlier import is kept.")
    if done.unused:
        log.info(f"Left out {count(done.unused, 'array')} that no row of the manifest names.")
    exit_on_failures(view.manifest, done.failures)
