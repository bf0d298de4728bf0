"""The score heads on real judges' scores, at their defaults."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import seeded_or_real_weights
from cache.features import open_view
from cache.view import CacheView
from heads.experiment import train
from heads.runs import Run
from heads.tasks.score import ScoreTask
from pipeline.extraction import extract
from pipeline.extractors import I3D
from pipeline.importing import import_features

HEADS = ("ridge", "kernel", "auto", "gdlt", "usdl", "core", "tsa", "action-net")
FIS_V_RATE = 0.78125


def every_head(shared: Path, folder: Path) -> Iterator[str]:
    skating = _imported(shared / "data" / "fisv", folder, FIS_V_RATE)
    dives = _imported(shared / "data" / "unlv_dive", folder, None)
    knots = open_view(shared / "data" / "jigsaws_knots" / "manifest.csv", folder / "cache")
    extract(knots, {"features": I3D(weights=str(seeded_or_real_weights(shared, "i3d")))})
    for head in HEADS:
        cells = [
            _cell(skating, head, folder),
            _cell(skating, head, folder, target="components"),
            _cell(knots, head, folder, folds=8),
            _cell(dives, head, folder),
        ]
        yield f"| `{head}` | {' | '.join(cells)} |"


def skating_folds(shared: Path, folder: Path, heads: Sequence[str] = HEADS[:3]) -> Iterator[str]:
    by_skater = _imported(shared / "data" / "fisv", folder, FIS_V_RATE)
    rows = [replace(row, group=None) for row in by_skater.manifest.rows]
    without_groups = CacheView(replace(by_skater.manifest, rows=rows), by_skater.cache)
    for head in heads:
        for name, view, folds in [("by skater", by_skater, 5), ("without groups", without_groups, 10)]:
            for target in ("score", "components"):
                yield f"{head}, {folds} folds {name}, {target}: {_cell(view, head, folder, target, folds)}"


def _imported(data: Path, folder: Path, fps: float | None) -> CacheView:
    view = open_view(data / "manifest.csv", folder / "cache")
    import_features(view, "features", next(data.glob("features*")), fps=fps)
    return view


def _cell(view: CacheView, head: str, folder: Path, target: str = "score", folds: int | None = None) -> str:
    """Spearman with its interval, and the seconds for one model."""
    options = {"actor_stream": False} if head == "action-net" else {}
    started = time.perf_counter()
    run = train(view, head, "features", target=target, folds=folds, options=options, runs_folder=folder, report=False)
    seconds = (time.perf_counter() - started) / (folds or 1)
    test = _over_all_folds(run)
    return "{:.3f} ({:.2f} to {:.2f}), {:.0f} s".format(test["spearman"], *test["spearman_ci"], seconds)


def _over_all_folds(run: Run) -> dict:
    """A fold of four videos has no Spearman to speak of, so all left-out predictions are ranked together."""
    return ScoreTask.measure([replace(each, run="") for each in run.outcomes])["test"]
