"""The commands that train and score."""

import json
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from cache import DEFAULT_CACHE
from data_manifests import DEFAULT_MANIFEST
from data_manifests.options import parse_assignments
from heads.cli.common import (
    BackgroundOption,
    ExtractOption,
    HopOption,
    RunArgument,
    RunCacheOption,
    RunManifestOption,
    ThresholdOption,
    TimelineOption,
    WeightsOption,
    WindowOption,
    app,
    print_answers,
    print_tables,
)
from pipeline.terminal.commands import (
    CacheOption,
    DeviceOption,
    JsonOption,
    ManifestOption,
    RecordOption,
    is_at_terminal,
    is_helper,
    open_view,
    reporting,
)

if TYPE_CHECKING:
    from heads.runs import Run

T = TypeVar("T")
log = logging.getLogger("groupact")

KeepOutliersOption = Annotated[
    bool, typer.Option("--keep-outliers", help="Accept scores that lie far from all the others.")
]
HEADS_HELP = (
    "auto chooses for you. Scores: kernel, goat, gdlt, usdl, core, tsa, action-net, ridge. "
    "Labels: kernel, flaming, dfwsgar, pool. "
    "Segments: kernel, mstcn, asformer, asrf, sstda, per-row. Polygons: formation, per-patch."
)


@app.command()
@reporting
def train(
    head: Annotated[str, typer.Argument(help=HEADS_HELP)],
    backbone: Annotated[
        str, typer.Option(help="NAME or NAME@KEY of the features, such as i3d or resnet18; a+b joins several.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="ROLE=NAME", help="The features for another of the head's inputs."),
    ] = None,
    actors: Annotated[str | None, typer.Option(metavar="NAME", help="Short for --input actors=NAME.")] = None,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Short for --input flow=NAME.")] = None,
    maps: Annotated[str | None, typer.Option(metavar="NAME", help="Short for --input maps=NAME.")] = None,
    target: Annotated[str | None, typer.Option(help="The column to learn. [default: score or label]")] = None,
    task: Annotated[
        str | None, typer.Option(help="For auto and kernel: score, label or segments. [default: the manifest's]")
    ] = None,
    tries: Annotated[
        list[str] | None,
        typer.Option(
            "--try", metavar="OPTION=A,B,C", help="Compare an option's values on inner folds, and take the best."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. [default: runs/HEAD-BACKBONE-N]")] = None,
    preset: Annotated[
        str | None, typer.Option(help="A paper's sizes and recipe: logo, fisv, nba or volleyball.")
    ] = None,
    extract: ExtractOption = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Never changes the split.")] = 0,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Train this many times, from --seed up.")] = 1,
    folds: Annotated[
        int | None, typer.Option(min=2, max=1000, help="Cross-validate by group, outside any test split.")
    ] = None,
    keep_outliers: KeepOutliersOption = False,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training videos.")] = None,
    lr: Annotated[float | None, typer.Option(help="Learning rate.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Videos in a step.")] = None,
    finetune: Annotated[bool, typer.Option("--finetune", help="Train the backbone too, from the videos.")] = False,
    train_on: Annotated[str | None, typer.Option(help="train, or train+val to keep the last epoch.")] = None,
    regressor: Annotated[
        str | None, typer.Option(help="For goat: usdl, core, tsa, action-net or gdlt. [default: usdl]")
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
    tried = parse_assignments(tries or [], "--try", "OPTION=A,B,C")
    view = open_view(manifest, cache, record)
    from heads import distributed, experiment

    start = partial(
        experiment.train,
        view,
        head,
        backbone,
        inputs=parse_assignments(inputs or [], "--input", "ROLE=NAME"),
        actors=actors,
        flow=flow,
        maps=maps,
        guide_run=guide_run,
        target=target,
        task=task and task.lower(),
        tries={name: [each.strip() for each in values.split(",")] for name, values in tried.items()},
        out=out,
        preset=preset,
        options=options,
        seed=seed,
        seeds=seeds,
        folds=folds,
        keep_outliers=keep_outliers,
        report=report,
        device=device,
    )
    run = _offering_to_extract(start, extract)
    distributed.leave()
    if is_helper():
        return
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
    keep_outliers: KeepOutliersOption = False,
    threshold: ThresholdOption = None,
    timeline: TimelineOption = False,
    background: BackgroundOption = None,
    window: WindowOption = None,
    hop: HopOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON at a terminal too.")] = False,
    device: DeviceOption = None,
) -> None:
    """Score a run on a manifest's val and test videos: a table, or JSON into a pipe. The run is not changed."""
    from heads import experiment
    from heads.runs.folder import RunFolder
    from heads.runs.verdict import verdict_on
    from heads.tasks.table import TASKS

    folder = RunFolder(run)
    manifest, cache = folder.locate(manifest, cache)
    log.info(f"Evaluating {run} on {manifest}, with the cache {cache}")
    view = open_view(manifest, cache, record)
    start = partial(
        experiment.evaluate,
        run,
        view,
        device=device,
        weights=weights or [],
        keep_outliers=keep_outliers,
        threshold=threshold,
        as_timeline=timeline,
        background=background or [],
        window=window,
        hop=hop,
    )
    metrics = _offering_to_extract(start, extract)
    if as_json or not is_at_terminal():
        print(json.dumps(metrics, indent=2))
        return
    head = folder.description.head
    task = TASKS["segments" if timeline or window or hop else folder.description.task]
    print_tables(task.tables(head, metrics), verdict_on(head, task, metrics))


@app.command()
@reporting
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the demo's videos, cache and runs.")] = Path(
        "groupact-demo"
    ),
    cache: Annotated[Path | None, typer.Option(envvar="GROUPACT_CACHE", help="[default: inside --out]")] = None,
    device: DeviceOption = None,
) -> None:
    """Draw videos of dancers who are out of time and out of line, and train GOAT to score them."""
    from heads.demo import next_steps, run_demo

    shown = run_demo(out, cache, device)
    print_tables(shown.comparison.tables(), shown.comparison.verdicts())
    print()
    print_answers(shown.prediction.answers)
    print(f"\n{next_steps(out, cache, shown.run)}\n\nWatch the overlay, and open the report in a browser:")
    print(f"{shown.overlay.absolute()}\n{shown.run.report.absolute()}")


def _offering_to_extract(start: Callable[..., T], extract: bool) -> T:
    """If features are missing, a user at a terminal is asked, and the work starts again."""
    from heads.data.inputs import NotExtracted

    try:
        return start(extract=extract)
    except NotExtracted as error:
        can_ask = sys.stdin.isatty() and sys.stderr.isatty()
        if not can_ask or not typer.confirm(f"{error.missing}\nExtract them now?", err=True):
            raise
    return start(extract=True)


def _print_run(run: "Run") -> None:
    print_tables(run.tables(), run.verdict())
    if run.report.exists():
        print(f"Saved the run in {run.path}; its report is {run.report}")
    else:
        print(f"Saved the run in {run.path}")
