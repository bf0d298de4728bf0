"""The `heads` command. Heavy imports wait until a command needs them."""

import json
import logging
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache import DEFAULT_CACHE
from cache.files import write_bytes
from data_manifests import DEFAULT_MANIFEST, InputError
from data_manifests.numbers import parse_seconds
from data_manifests.options import parse_assignments
from data_manifests.table import as_csv
from pipeline.terminal import (
    CacheOption,
    DeviceOption,
    JsonOption,
    ManifestOption,
    RecordOption,
    exit_on_failures,
    new_app,
    open_view,
    print_table,
    reporting,
    run_app,
)

if TYPE_CHECKING:
    from heads.runs import Run

log = logging.getLogger("groupact")
app = new_app("Train small models on cached features, and report honestly how good they are.")

HEADS_HELP = (
    "Scores: goat, usdl, core, tsa, action-net, ridge. Labels: flaming, dfwsgar, pool. "
    "Segments: mstcn, asformer, asrf, sstda, per-row. Polygons: formation, per-patch."
)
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


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    latex = "latex"
    json = "json"


FORMAT_OF_SUFFIX = {".md": Format.markdown, ".csv": Format.csv, ".tex": Format.latex, ".json": Format.json}


@app.command()
@reporting
def train(
    head: Annotated[str, typer.Argument(help=HEADS_HELP)],
    backbone: Annotated[str, typer.Option(help="NAME or NAME@KEY of the features, such as i3d, swin or resnet18.")],
    actors: Annotated[str, typer.Option(help="NAME or NAME@KEY of the actor features, for goat.")] = "actors",
    flow: Annotated[str, typer.Option(help="NAME or NAME@KEY of the flow, for flaming.")] = "flow",
    maps: Annotated[str, typer.Option(help="NAME or NAME@KEY of the maps, for tsa.")] = "i3d-maps",
    target: Annotated[str | None, typer.Option(help="The column to learn. [default: score or label]")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. [default: runs/HEAD-BACKBONE-N]")] = None,
    preset: Annotated[str | None, typer.Option(help="A paper's sizes and recipe: logo, nba or volleyball.")] = None,
    extract: ExtractOption = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Never changes the split.")] = 0,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Train this many times, from --seed up.")] = 1,
    folds: Annotated[
        int | None, typer.Option(min=2, max=1000, help="Cross-validate by group, outside any test split.")
    ] = None,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training videos.")] = None,
    lr: Annotated[float | None, typer.Option(help="Learning rate.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Videos in a step.")] = None,
    finetune: Annotated[bool, typer.Option("--finetune", help="Train the backbone too, from the videos.")] = False,
    train_on: Annotated[str | None, typer.Option(help="train, or train+val to keep the last epoch.")] = None,
    regressor: Annotated[
        str | None, typer.Option(help="For goat: usdl, core, tsa or action-net. [default: usdl]")
    ] = None,
    guide: Annotated[str | None, typer.Option(help="GOAT's guide: group, self, formation or segmentation.")] = None,
    guide_run: Annotated[Path | None, typer.Option(help="The trained run behind the last two guides.")] = None,
    background: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Also count this label as background. May be repeated.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="Any option of the head.")
    ] = None,
    as_json: JsonOption = False,
    device: DeviceOption = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Train a head, and score it beside a linear baseline."""
    flags = {"epochs": epochs, "lr": lr, "batch_size": batch_size, "regressor": regressor, "guide": guide}
    flags |= {"finetune": finetune or None, "train_on": train_on, "background": ",".join(background or []) or None}
    options = {name: value for name, value in flags.items() if value is not None} | parse_assignments(assignments or [])
    view = open_view(manifest, cache, record)
    from heads import experiment

    run = experiment.train(
        view,
        head,
        backbone,
        actors=actors,
        flow=flow,
        maps=maps,
        guide_run=guide_run,
        target=target,
        out=out,
        preset=preset,
        options=options,
        seed=seed,
        seeds=seeds,
        folds=folds,
        report=report,
        device=device,
        extract=_consent(extract),
    )
    if as_json:
        print(json.dumps(run.metrics, indent=2))
        log.info(f"Saved the run in {run.path}")
    else:
        _print_run(run)


@app.command("eval")
@reporting
def evaluate(
    run: RunArgument,
    manifest: RunManifestOption = None,
    cache: RunCacheOption = None,
    record: RecordOption = None,
    extract: ExtractOption = False,
    weights: WeightsOption = None,
    device: DeviceOption = None,
) -> None:
    """Print a run's metrics on a manifest's val and test videos, as JSON. The run is not changed."""
    from heads import experiment
    from heads.runs import RunFolder

    manifest, cache = RunFolder(run).locate(manifest, cache)
    log.info(f"Evaluating {run} on {manifest}, with the cache {cache}")
    view = open_view(manifest, cache, record)
    metrics = experiment.evaluate(run, view, device=device, extract=_consent(extract), weights=weights or [])
    print(json.dumps(metrics, indent=2))


@app.command()
@reporting
def predict(
    run: RunArgument,
    videos: Annotated[list[Path] | None, typer.Argument(help="Files, frame folders, folders, or one manifest.")] = None,
    as_json: JsonOption = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    out: OutOption = None,
    overlay: Annotated[Path | None, typer.Option(metavar="OUT.mp4", help="Draw the answer on the video.")] = None,
    category: Annotated[str | None, typer.Option(help="The type of event, as in training.")] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Seconds, or a time such as 1:23.5.")] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    fps: Annotated[float | None, typer.Option(help="The rate of frame folders. [default: 25]")] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE", help="For a run that was trained on imported features.")
    ] = None,
    timeline: Annotated[bool, typer.Option("--timeline", help="Slide a label head over the video.")] = False,
    window: Annotated[float | None, typer.Option(help="Its seconds. [default: as a training clip]")] = None,
    hop: Annotated[float | None, typer.Option(help="Seconds between its windows. [default: half of one]")] = None,
    weights: WeightsOption = None,
    manifest: Annotated[Path | None, typer.Option(help="Predict for its rows, in place of VIDEOS.")] = None,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
    device: DeviceOption = None,
) -> None:
    """Give a run's answer for new videos. It extracts what the cache lacks."""
    format = _format(Format.json if as_json else Format.csv if csv else None, out, (Format.csv, Format.json))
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
        weights=weights or [],
        cache=cache,
        record=record,
        device=device,
    )
    if format == Format.json:
        _emit(json.dumps(found.answers, indent=2) + "\n", out)
    elif found.answers and format == Format.csv:
        _emit(as_csv(tables.flattened(found.answers)), out)
    elif found.answers:
        print_table(tables.readable(found.answers))
    for note in found.notes if found.answers else ():
        log.info(note)
    exit_on_failures(found.manifest, found.failures)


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
    format = _format(Format.json if as_json else format, out, tuple(FORMAT_OF_SUFFIX.values()))
    from heads.results.comparison import compare

    found = compare(runs)
    if per_class:
        from heads.reporting.recall import draw_recall

        draw_recall(found.runs, picture)
        log.info(f"Drew each class's recall in {picture}")
    if format == Format.table:
        _print_tables(found.tables(), found.verdicts())
    elif format == Format.json:
        _emit(json.dumps(found.records(), indent=2) + "\n", out)
    else:
        _emit(
            {Format.markdown: found.as_markdown, Format.csv: found.as_csv, Format.latex: found.as_latex}[format](), out
        )


@app.command()
@reporting
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the demo's videos, cache and runs.")] = Path(
        "groupact-demo"
    ),
    cache: Annotated[Path | None, typer.Option(envvar="GROUPACT_CACHE", help="[default: inside --out]")] = None,
    device: DeviceOption = None,
) -> None:
    """Draw small scored group videos, extract their features and train GOAT on them."""
    from heads.demo import next_steps, run_demo

    run = run_demo(out, cache, device)
    _print_run(run)
    print(f"\n{next_steps(out, cache, run)}\n\nOpen the report in a browser:\n{run.report.absolute()}")


def _seconds(option: str, text: str | None) -> float | None:
    try:
        return None if text is None else parse_seconds(text)
    except ValueError as error:
        raise InputError(f"{option} {text} {error}.") from None


def _format(asked: Format | None, out: Path | None, for_files: tuple[Format, ...]) -> Format:
    if not out:
        return asked or Format.table
    if out.exists():
        raise InputError(f"{out} already exists, and will not be overwritten. Choose another --out, or delete it.")
    if (format := asked or FORMAT_OF_SUFFIX.get(out.suffix.lower())) not in for_files:
        suffixes = [suffix for suffix, each in FORMAT_OF_SUFFIX.items() if each in for_files]
        raise InputError(f"--out {out} must end in {' or '.join(suffixes)}.")
    return Format(str(format))


def _emit(text: str, out: Path | None) -> None:
    if not out:
        print(text, end="")
        return
    write_bytes(out, text.encode())
    log.info(f"Wrote {out}")


def _consent(given: bool) -> Callable[[str], bool]:
    def ask(missing: str) -> bool:
        at_terminal = sys.stdin.isatty() and sys.stderr.isatty()
        return given or (at_terminal and typer.confirm(f"{missing}\nExtract them now?", err=True))

    return ask


def _print_tables(tables: list[list[list[str]]], sentences: list[str]) -> None:
    for table in tables:
        print_table(table)
        print()
    print("\n".join(sentences))


def _print_run(run: "Run") -> None:
    _print_tables(run.task.tables(run.head, run.metrics), run.verdict())
    print(f"Saved the run in {run.path}" + f"; its report is {run.report}" * run.report.exists())


def main() -> None:
    run_app(app)
