"""Training and evaluation from Python: from a manifest's view of the cache to a run folder and its metrics."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cache.view import CacheView
from data_manifests import InputError
from heads import distributed
from heads.data import partition
from heads.data.inputs import Consent, identities
from heads.data.roles import joined_names
from heads.plan import Plan, metrics_of
from heads.results.intervals import Metrics
from heads.runs import Run, RunFolder
from heads.series import as_member, train_series
from heads.trained import Trained

log = logging.getLogger("groupact")
RUNS = Path("runs")


def train(
    view: CacheView,
    head: str,
    backbone: str,
    *,
    actors: str = "actors",
    flow: str = "flow",
    maps: str = "i3d-maps",
    guide_run: str | Path | None = None,
    target: str | None = None,
    out: str | Path | None = None,
    runs_folder: Path = RUNS,
    preset: str | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    seeds: int = 1,
    folds: int | None = None,
    device: str | None = None,
    extract: bool | Consent = False,
    report: bool = True,
) -> Run:
    """`heads train`. With several `seeds` or with `folds`, the run holds one member for each."""
    if seeds < 1 or (folds is not None and folds < 2):
        raise InputError("--seeds must be at least 1, and --folds at least 2.")
    names, folder = {**joined_names(backbone), "actors": actors, "flow": flow, "maps": maps}, Path(out) if out else None
    plan = Plan(
        view=view,
        head=head,
        names=names,
        options=options or {},
        preset=preset,
        target=target,
        guide_run=Path(guide_run) if guide_run else None,
        seed=seed,
        seeds=seeds,
        folds=folds,
        device=distributed.join(device),
        consent=_consent(extract),
        with_report=report,
    )
    head_type, asked = plan.choices.head_type, plan.choices.settings()  # a bad value is found before any extraction
    if folder and (folder.is_file() or RunFolder(folder).finished):
        raise RunFolder(folder).taken()
    column, keeps_val = head_type.task_type.column, asked.train_on == "train"
    rows = partition.usable_rows(view.manifest.with_target(column, target or column), column)
    sources = identities(view, rows, names["backbone"])
    parts = partition.folds_of(rows, sources, column, folds, keeps_val and head_type.has_loss()) if folds else [rows]
    parts = [partition.with_splits(part, sources, column, not keeps_val) for part in parts]

    def claim(settings: Mapping[str, Any]) -> RunFolder:
        return RunFolder.claim(folder, runs_folder / f"{head}-{re.sub(r'@[^+]*', '', backbone)}", settings)

    if folds or seeds > 1:
        return train_series(plan, parts, sources, claim)
    return plan.run(parts[0], sources, seed, None, claim)


def evaluate(
    run_path: str | Path,
    view: CacheView,
    *,
    device: str | None = None,
    extract: bool | Consent = False,
    weights: Sequence[Path] = (),
) -> Metrics:
    """Score a finished run on a manifest, with the features that it was trained on. Nothing is fitted."""
    run, outcomes = Run.load(run_path), []
    for path in run.members or [run.path]:
        trained = Trained.load(path, device).with_weights(weights, view)
        log.info(f"Evaluating {path} on {trained.device}")
        examples = trained.held_out(view, _consent(extract))
        own = trained.outcomes(view, examples, trained.outputs(examples))
        outcomes += as_member(own, path, trained.saved["seed"]) if run.members else own
    return metrics_of(trained.saved, outcomes)


def _consent(extract: bool | Consent) -> Consent:
    return extract if callable(extract) else lambda _: extract
