"""What every report has: the metrics beside the baseline's, the learning curves, and how the run was made."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from cache import with_paths
from heads.reporting.material import svg_uri
from heads.results.intervals import Metric, Metrics
from heads.results.wording import is_clear, shown
from heads.runs import Run
from pipeline.pictures.charts import FAINT, chart
from pipeline.pictures.drawing import PALETTE

QUESTIONS = {
    "score": "How well did the group do?",
    "label": "What did the group do?",
    "segments": "When did each action happen?",
    "polygons": "Which formation did the group make?",
}


def context(run: Run) -> dict[str, Any]:
    test = run.metrics.get("test", {})
    task = run.task
    members = [Run.load(path) for path in run.members]
    main = task.metrics[task.main_metric]
    gain = f"{task.main_metric}_gain"
    return {
        "question": QUESTIONS[task.column],
        "features": ", ".join(each.name for each in run.description.features.values()),
        "verdict": run.verdict(),
        "is_good": bool(test) and is_clear(test, gain) and test[gain] > 0,
        "cards": [_card(run, name, metric) for name, metric in task.metrics.items() if name in test],
        "table": next(iter(task.tables(run.head, run.metrics)), None),
        "trials": run.tables()[-1] if run.description.trials else None,
        "main_title": main.title,
        "members": [
            (
                each.path.name,
                *(shown(each.metrics.get(key, {}), task.main_metric, main.digits) for key in ("test", "baseline")),
            )
            for each in members
        ],
        "curves": _curves(members or [run]),
        "commands": [*_extractions(run), run.description.command],
    }


def _extractions(run: Run) -> list[str]:
    made = run.description.features.values()
    paths = Path(run.description.manifest.given), Path(run.description.cache.given)
    return list(dict.fromkeys(with_paths(each.command, *paths) for read in made for each in read.lineage()))


def _card(run: Run, name: str, metric: Metric) -> dict[str, Any]:
    """Places on the bars are in percent of their length."""
    sides = {run.head: run.metrics["test"], "linear baseline": run.metrics["baseline"]}
    if run.head == run.task.baseline:
        del sides["linear baseline"]
    known = {who: each for who, each in sides.items() if each[name] is not None}
    reach = [bound for each in known.values() for bound in each[f"{name}_ci"] or [each[name]]]
    ends: dict[str, tuple[float, float]] = {
        "percent": (0, 100),
        "correlation": (-1 if min(reach, default=0) < 0 else 0, 1),
    }
    ends["error"] = (0, MaxNLocator(4).tick_values(0, max(reach, default=1) or 1)[-1])

    def bar(who: str, metrics: Metrics) -> dict[str, Any]:
        low, high = metrics[f"{name}_ci"] or [metrics[name]] * 2
        places = np.interp([low, metrics[name], high], ends[metric.scale], [0, 100]).round(1)
        return {"who": who, "text": shown(metrics, name, metric.digits), "places": places}

    value = run.metrics["test"][name]
    return {
        "metric": metric,
        "value": "undefined" if value is None else f"{value:.{min(2, metric.digits)}f}",
        "bars": [bar(who, each) for who, each in known.items()],
        "ends": [f"{end:g}" for end in ends[metric.scale]],
    }


def _curves(runs: list[Run]) -> list[tuple[str, str]]:
    """Each chart's title, and the chart."""
    histories = [run.history for run in runs if run.history.losses]
    charts = []
    series = {"Loss on the training videos": (1, [each.losses for each in histories])}
    series["Error on the val videos"] = (0, [each.val_errors for each in histories])
    for title, (first, lines) in series.items():
        if any(lines):
            with chart(4.6, 2.5) as figure:
                axes = figure.subplots()
                for history, values in zip(histories, lines, strict=True):
                    axes.plot(range(first, first + len(values)), values, color=PALETTE[0], alpha=len(lines) ** -0.4)
                    if values and history.chosen_epoch >= first:
                        axes.plot(history.chosen_epoch, values[history.chosen_epoch - first], "o", color=PALETTE[5])
                axes.set_xlabel("epoch (the dot is the one kept)")
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                axes.grid(color=FAINT, alpha=0.2)
                charts.append((title, svg_uri(figure)))
    return charts
