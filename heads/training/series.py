"""Several seeds or folds of one plan: a run folder that holds a run for each, and their mean and spread."""

import csv
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from data_manifests import InputError
from data_manifests.table import unescaped
from heads import distributed
from heads.results.outcomes import Outcome
from heads.runs.description import Description, best_of
from heads.runs.folder import History, RunFolder
from heads.runs.run import Run, metrics_of
from heads.training.data_set import DataSet, load_data_set
from heads.training.describing import describe
from heads.training.request import Request
from heads.training.single import train_single, write_report
from heads.training.workers import most_workers, side_by_side

log = logging.getLogger("groupact")


def describe_series(request: Request, data: DataSet) -> Description:
    first = describe(request, data, request.seed, 1 if request.folds else None)
    rows = first.rows
    if request.folds:
        fold_of = {row.id: fold for fold, part in enumerate(data.parts, 1) for row in part if row.split == "test"}
        rows = [replace(row, split=f"fold-{fold_of[row.id]}") for row in rows]
    members = list(_members(request))
    return replace(first, rows=rows, fold=None, members=members, seeds=request.seeds, folds=request.folds)


def train_series(request: Request, data: DataSet, description: Description, folder: RunFolder) -> Run:
    """In a folder that is claimed for this description. The same command again skips the finished members."""
    calls = _member_calls(request, data, description, folder)
    workers = min(len(description.members), most_workers(request, data))
    try:
        runs = list(side_by_side(calls, workers))
    except InputError:
        if distributed.rank() == 0 and not any(each.is_dir() for each in folder.path.iterdir()):
            folder.abandon()
        raise
    return distributed.on_first(partial(_finish, request, description, folder, runs))


def _member_calls(
    request: Request, data: DataSet, description: Description, folder: RunFolder
) -> Iterator[Callable[[], Run]]:
    for place, (name, (seed, fold)) in enumerate(_members(request).items(), 1):
        log.info(f"Run {place} of {len(description.members)}: {name}")
        trials = description.trials[(fold or 1) - 1 :][:1]
        if trials and (chosen := request.with_tried(best_of(trials[0]).options)).choices != request.choices:
            request = chosen  # each fold makes its own choice, without its held-out videos
            data = load_data_set(request)
        own = replace(describe(request, data, seed, fold), trials=trials)
        yield partial(_train_member, request, data, own, RunFolder(folder.path / name))


def _train_member(request: Request, data: DataSet, description: Description, folder: RunFolder) -> Run:
    distributed.on_first(partial(folder.claim, description))
    return distributed.on_first(partial(_if_finished, folder)) or train_single(request, data, description, folder)


def _members(request: Request) -> dict[str, tuple[int, int | None]]:
    """Each one's seed and fold, by the name of its folder."""
    members = {}
    for fold in range(1, request.folds + 1) if request.folds else [None]:
        for seed in range(request.seed, request.seed + request.seeds):
            words = [f"fold-{fold}"] if fold else []
            if request.seeds > 1:
                words.append(f"seed-{seed}")
            members["-".join(words)] = seed, fold
    return members


def _if_finished(folder: RunFolder) -> Run | None:
    return Run.load(folder.path) if folder.finished else None


def _finish(request: Request, description: Description, folder: RunFolder, runs: Sequence[Run]) -> Run:
    outcomes = [each for run in runs for each in as_member(run.outcomes, run.path, run.description.seed)]
    history = History(limits=runs[0].history.limits)
    series = Run(folder.path, description, metrics_of(description, outcomes), outcomes, history)
    folder.save_results(_predictions(runs, held_out_only=bool(request.folds)), outcomes, history)
    write_report(request, series)
    folder.finish(series.metrics)
    return series


def as_member(outcomes: Sequence[Outcome], path: Path, seed: int) -> list[Outcome]:
    return [replace(each, run=path.name, seed=seed) for each in outcomes]


def _predictions(runs: Sequence[Run], held_out_only: bool) -> list[list[object]]:
    """The members' lines, with a last column that names the member."""
    table: list[list[object]] = []
    for run in runs:
        with (run.path / "predictions.csv").open(encoding="utf-8", newline="") as file:
            header, *lines = csv.reader(file)
        table = table or [[*header, "run"]]
        table += [[*map(unescaped, line), run.path.name] for line in lines if line[1] == "test" or not held_out_only]
    return table
