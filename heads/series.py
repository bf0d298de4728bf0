"""Several seeds or folds of one plan: a run folder that holds a run for each, and their mean and spread."""

import csv
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cache.recipe import Source, key_of
from data_manifests import InputError, Row
from data_manifests.table import unescaped
from heads import distributed
from heads.plan import Claim, Plan, metrics_of
from heads.results.outcomes import Outcome
from heads.runs import Run, RunFolder

log = logging.getLogger("groupact")
SHARED_SETTINGS = ("task", "labels", "background", "adapts_to", "features", "preset", "departures", "command")


def train_series(plan: Plan, parts: list[list[Row]], sources: Mapping[str, Source], claim: Claim) -> Run:
    """`parts` are each fold's rows, or the one split's. The same command again skips the finished members."""
    members = {
        "-".join([f"fold-{fold}"] * bool(plan.folds) + [f"seed-{seed}"] * (plan.seeds > 1)): (rows, seed, fold)
        for fold, rows in enumerate(parts, 1)
        for seed in range(plan.seed, plan.seed + plan.seeds)
    }
    listed = key_of([[repr(row), sources[row.id].key] for rows in parts for row in rows])
    own = {"seeds": plan.seeds, "folds": plan.folds, "members": list(members), "rows_key": listed}
    folders: list[RunFolder] = []

    def claim_member(name: str, settings: Mapping[str, Any]) -> RunFolder:
        if not folders:  # only now are the features known
            folders.append(
                claim(plan.described() | {key: settings[key] for key in SHARED_SETTINGS if key in settings} | own)
            )
        folder = RunFolder(folders[0].path / name)
        return folder if folder.was_started_with(settings) else RunFolder.claim(folder.path, folder.path, settings)

    runs = []
    for place, (name, (rows, seed, fold)) in enumerate(members.items(), 1):
        log.info(f"Run {place} of {len(members)}: {name}")
        try:
            runs.append(plan.run(rows, sources, seed, fold if plan.folds else None, partial(claim_member, name)))
        except InputError:
            if folders and not any(each.is_dir() for each in folders[0].path.iterdir()):
                folders[0].abandon()
            raise
    return distributed.on_first(lambda: _finish(folders[0], runs, plan))


def _finish(folder: RunFolder, runs: Sequence[Run], plan: Plan) -> Run:
    outcomes = [each for run in runs for each in as_member(run.outcomes, run.path, run.settings["seed"])]
    series = Run(folder.path, folder.settings(), metrics_of(runs[0].settings, outcomes), outcomes)
    return folder.finish(series, _predictions(runs, held_out_only=bool(plan.folds)), plan.report)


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
