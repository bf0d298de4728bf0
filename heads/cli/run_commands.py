"""The commands that use finished runs."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from cache import DEFAULT_CACHE
from data_manifests import InputError
from data_manifests.numbers import parse_seconds
from data_manifests.table import as_csv
from heads.cli.common import (
    FORMAT_OF_SUFFIX,
    BackgroundOption,
    ExtractOption,
    Format,
    HopOption,
    OutOption,
    RunArgument,
    RunCacheOption,
    RunManifestOption,
    ThresholdOption,
    TimelineOption,
    WeightsOption,
    WindowOption,
    app,
    emit,
    format_for,
    print_answers,
    print_tables,
)
from pipeline.events.files import check_out, is_event_file
from pipeline.terminal.commands import (
    CacheOption,
    CutOption,
    DeviceOption,
    EventsOutOption,
    JsonOption,
    PadOption,
    RecordOption,
    exit_on_failures,
    reporting,
)

log = logging.getLogger("groupact")


@app.command()
@reporting
def predict(
    run: RunArgument,
    videos: Annotated[list[Path] | None, typer.Argument(help="Files, frame folders, folders, or one manifest.")] = None,
    as_json: JsonOption = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    out: EventsOutOption = None,
    cut: CutOption = None,
    pad: PadOption = 1.0,
    threshold: ThresholdOption = None,
    background: BackgroundOption = None,
    overlay: Annotated[Path | None, typer.Option(metavar="OUT.mp4", help="Draw the answer on the video.")] = None,
    category: Annotated[str | None, typer.Option(help="The type of event, as in training.")] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Seconds, or a time such as 1:23.5.")] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    fps: Annotated[float | None, typer.Option(help="The rate of frame folders. [default: 25]")] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE", help="For a run that was trained on imported features.")
    ] = None,
    timeline: TimelineOption = False,
    window: WindowOption = None,
    hop: HopOption = None,
    weights: WeightsOption = None,
    manifest: Annotated[Path | None, typer.Option(help="Predict for its rows, in place of VIDEOS.")] = None,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
    device: DeviceOption = None,
) -> None:
    """Give a run's answer for new videos. It extracts what the cache lacks."""
    if out and not (as_json or csv):
        check_out(out)
    events_file, out = (out, None) if is_event_file(out) else (None, out)
    asked = Format.csv if csv else None
    format = format_for(Format.json if as_json else asked, out, (Format.csv, Format.json))
    from heads import prediction
    from heads.prediction import tables

    found = prediction.predict(
        run,
        [*(videos or []), *filter(None, [manifest])],
        category=category,
        start=_seconds("--start", start),
        end=_seconds("--end", end),
        fps=fps,
        features=features or [],
        as_timeline=timeline,
        window=window,
        hop=hop,
        overlay=overlay,
        threshold=threshold,
        background=background or [],
        events_file=events_file,
        cut=cut,
        pad=pad,
        weights=weights or [],
        cache=cache,
        record=record,
        device=device,
    )
    if format == Format.json:
        emit(json.dumps(found.answers, indent=2) + "\n", out)
    elif found.answers and format == Format.csv:
        emit(as_csv(tables.flattened(found.answers)), out)
    elif found.answers:
        print_answers(found.answers)
    if found.answers:
        for note in found.notes:
            log.info(note)
    exit_on_failures(found.manifest, found.failures)


@app.command()
@reporting
def review(
    run: RunArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="A new file; the page goes beside it. [default: in RUN]")
    ] = None,
    extract: ExtractOption = False,
    manifest: RunManifestOption = None,
    cache: RunCacheOption = None,
    record: RecordOption = None,
    device: DeviceOption = None,
) -> None:
    """List likely wrong labels and scores, copies, unfamiliar videos, and the rows to label next."""
    from heads.review import review

    done = review(run, out, manifest=manifest, cache=cache, record=record, extract=extract, device=device)
    print_tables(done.tables(), done.summary())


@app.command("report")
@reporting
def report_command(
    run: RunArgument,
    manifest: RunManifestOption = None,
    cache: RunCacheOption = None,
    record: RecordOption = None,
    device: DeviceOption = None,
) -> None:
    """Write a run's report.html again. What needs the cache or the videos is left out if they are not at hand."""
    from heads.reporting import remake_report

    print(remake_report(run, manifest, cache, record, device))


@app.command()
@reporting
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Finished runs with the same test videos.")],
    format: Annotated[Format | None, typer.Option(case_sensitive=False, help="[default: table]")] = None,
    as_json: JsonOption = False,
    out: OutOption = None,
    per_class: Annotated[bool, typer.Option("--per-class", help="Also draw each class's recall in each run.")] = False,
    picture: Annotated[Path, typer.Option(help="Where --per-class draws.")] = Path("per-class.png"),
    manifest: Annotated[Path | None, typer.Option(hidden=True)] = None,  # every command takes these two
    cache: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Set runs side by side, and say which differences are more than noise."""
    format = format_for(Format.json if as_json else format, out, tuple(FORMAT_OF_SUFFIX.values()))
    from heads.results.comparison import compare

    found = compare(runs)
    if per_class:
        from heads.reporting.recall import draw_recall

        draw_recall(found.runs, picture)
        log.info(f"Drew each class's recall in {picture}")
    if format == Format.table:
        print_tables(found.tables(), found.verdicts())
    elif format == Format.json:
        emit(json.dumps(found.records(), indent=2) + "\n", out)
    else:
        writers = {Format.markdown: found.as_markdown, Format.csv: found.as_csv, Format.latex: found.as_latex}
        emit(writers[format](), out)


def _seconds(option: str, text: str | None) -> float | None:
    try:
        return None if text is None else parse_seconds(text)
    except ValueError as error:
        raise InputError(f"{option} {text} {error}.") from None
